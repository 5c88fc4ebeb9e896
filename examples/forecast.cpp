// From 96 rows of a table of time series, such as ETTh1, predicts the next 96 of every series. It
// also writes the model as RUN_FOLDER/forecast.onnx. docs/examples.md has the results.
//
//   forecast CSV RUN_FOLDER

#include <cairnn/backends/backends.h>
#include <cairnn/nn/layers.h>
#include <cairnn/nn/trainer.h>
#include <cairnn/text/lines.h>
#include <cairnn/text/printable.h>
#include <cairnn/text/values.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <utility>

using namespace cairnn;

constexpr std::int64_t kPast = 96, kFuture = 96, kPatch = 24, kWidth = 96;
/// ETTh1's usual split is of these rows: 60% to train, and 20% each to validate and test.
constexpr std::int64_t kMostRows = 14400;

using Series = std::vector<std::vector<double>>;

/// A line is a date and then a value of each series. The first may hold their names.
Series read_series(const std::string& path) {
  const std::vector<std::string> lines = text::read_lines(path);
  Series series;
  char separator = ',';
  double last_time = -HUGE_VAL;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string where = path + ", line " + std::to_string(i + 1) + ": ";
    std::string line = lines[i].substr(0, lines[i].find_last_not_of(",; \t") + 1);
    if (line.empty()) continue;
    std::erase(line, '"');
    const bool is_first = series.empty();
    if (is_first) {
      const std::size_t found = line.find_first_of(",;\t");
      if (found == std::string::npos) throw InputError(where + "it needs a date and a series");
      separator = line[found];
    }
    const std::vector<std::string> cells = text::split(line, separator);
    if (is_first) series.resize(cells.size() - 1);
    if (cells.size() != series.size() + 1) {
      throw InputError(where + std::to_string(cells.size()) +
                       " columns, where the first line has " + std::to_string(series.size() + 1));
    }
    const bool is_dated = cells[0].find_first_of("0123456789") != std::string::npos;
    if (is_first && !is_dated) continue;
    // A plain number or a leading year must not fall: it would be a series, or the newest first.
    char* end = nullptr;
    const double time = std::strtod(cells[0].c_str(), &end);
    const bool is_ordered = *end == '\0' || end == cells[0].c_str() + 4;
    if (!is_dated || (is_ordered && time < std::exchange(last_time, time))) {
      throw InputError(where + "column 1 must be a date, oldest first, not '" + cells[0] + "'");
    }
    for (std::size_t k = 0; k < series.size(); ++k) {
      series[k].push_back(text::parse_number(where + "column " + std::to_string(k + 2),
                                             cells[k + 1], {-1e30, 1e30}));
    }
  }
  if (series.empty() || std::ssize(series[0]) < 5 * kFuture) {
    throw InputError(path + " needs at least " + std::to_string(5 * kFuture) + " rows");
  }
  return series;
}

/// Gives each series the mean 0 and the deviation 1 over its first rows.
void standardise(Series& series, std::int64_t rows) {
  for (std::vector<double>& values : series) {
    Mean mean, variance;
    for (const double x : std::span(values).first(rows)) mean += {x, 1};
    for (const double x : std::span(values).first(rows))
      variance += {(x - mean.value()) * (x - mean.value()), 1};
    const double deviation = variance.sum > 0 ? std::sqrt(variance.value()) : 1;
    for (double& x : values) x = (x - mean.value()) / deviation;
  }
}

/// Every window within the rows [begin, end), of each series alone.
std::unique_ptr<FieldSource> windows(const Series& series, std::int64_t begin, std::int64_t end,
                                     bool shuffle) {
  std::vector<std::vector<float>> parts;
  for (const auto& values : series)
    parts.emplace_back(values.begin() + begin, values.begin() + end);
  return window_batches(Dataset().add_sequences("series", parts),
                        {{"past", "series", 0, kPast}, {"future", "series", kPast, kFuture}},
                        {.batch_size = 256, .shuffle = shuffle});
}

class Forecaster : public Model {
 public:
  /// [kFuture, streams], from `past` [steps, streams], whose steps make whole patches.
  Var forecast(Tape& tape, const Var& past) const {
    const std::int64_t steps = past.shape()[0], streams = past.shape()[1];
    const Var level = tape.mean(past, 0);
    const Var patches = tape.reshape(tape.subtract(past, level), {steps / kPatch, kPatch, streams});
    const Var embedded = tape.relu(patch_(tape, tape.transpose(patches, 1, 2)));
    const Var summary = tape.last_step(gru_(tape, embedded).y);  // [streams, kWidth]
    const Var change = output_(tape, tape.dropout(summary, 0.3));
    return tape.add(tape.transpose(change, 0, 1), level);
  }

  Loss forward(Tape& tape, const Batch& batch) const override {
    const Var predicted = forecast(tape, batch["past"]);
    tape.metric("mse", tape.squared_error(predicted, batch["future"]));
    return tape.absolute_error(predicted, batch["future"]);
  }

 private:
  const Linear& patch_ = add<Linear>("patch", kPatch, kWidth);
  const Recurrent& gru_ = add<Recurrent>("gru", RecurrentOptions{Cell::gru, kWidth, kWidth});
  const Linear& output_ = add<Linear>("output", kWidth, kFuture);
};

int main(int argc, char** argv) try {
  if (argc != 3) throw InputError("usage: forecast CSV RUN_FOLDER");
  const std::filesystem::path folder = argv[2];
  Series series = read_series(argv[1]);
  const std::int64_t rows = std::min(std::ssize(series[0]), kMostRows), fifth = rows / 5;
  const std::int64_t validation_start = rows - 2 * fifth, test_start = rows - fifth;
  standardise(series, validation_start);
  // A split's first window looks back into the split before.
  const auto training = windows(series, 0, validation_start, /*shuffle=*/true);
  const auto validation = windows(series, validation_start - kPast, test_start, /*shuffle=*/false);
  const auto test = windows(series, test_start - kPast, rows, /*shuffle=*/false);

  Runtime runtime = start_runtime();
  const Forecaster model;
  const TrainerOptions options{.epochs = 10,
                               .optimizer = {.learning_rate = 1e-3, .schedule = Schedule::cosine},
                               .checkpoints = {.folder = folder},
                               .metrics = {.best = "mse"}};
  const TrainResult result = Trainer(runtime, model, *training, validation.get(), options).run();
  if (!result.finished || runtime.control->rank() != 0) return result.exit_code();

  const Session best = Session::load(*runtime.device, model, folder);
  best.export_onnx(folder / "forecast.onnx", test->fields(), [&](Tape& tape, const Batch& batch) {
    return Outputs{{"future", model.forecast(tape, batch["past"])}};
  });
  std::cerr << "testing on rows " << test_start + 1 << " to " << rows << " of " << series[0].size()
            << '\n';
  const double error = best.evaluate(*test).at("mse").value();
  if (!std::isfinite(error))
    throw InputError("the test rows are too far from the training rows to be scored");
  std::cout << "{\"test_mse\": " << error << "}\n";
} catch (const Error& error) {
  std::cerr << "error: " << text::printable(error.what()) << '\n';
  return error.is_bad_input() ? 2 : 1;
}
