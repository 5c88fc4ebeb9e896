// Gives each of a set of multichannel sequences, of unequal lengths, a label. The files are in the
// .ts form of the UEA archive, such as its JapaneseVowels. docs/tutorial.md walks through it.
//
//   classify TRAIN.ts TEST.ts RUN_FOLDER

#include <cairnn/backends/backends.h>
#include <cairnn/nn/layers.h>
#include <cairnn/nn/trainer.h>
#include <cairnn/text/lines.h>
#include <cairnn/text/printable.h>
#include <cairnn/text/values.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>

using namespace cairnn;

struct Recordings {
  std::int64_t channels = 0;
  std::vector<std::vector<float>> frames;  // for each sequence: [steps, channels]
  std::vector<std::int32_t> labels;
};
using Classes = std::map<std::string, std::int32_t>;

/// After "@data", a line is a sequence: channels between ':', values between ',', and last a label.
/// The training file, which is read first, settles the channels and the classes.
Recordings read_recordings(const std::string& path, std::int64_t channels, Classes& classes) {
  const std::vector<std::string> lines = text::read_lines(path);
  Recordings all{channels};
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string where = path + ", line " + std::to_string(i + 1) + ": ";
    const auto fault = [&](const std::string& cause) { return InputError(where + cause); };
    std::string line(text::trimmed(lines[i]));
    if (line.empty() || line[0] == '#' || line[0] == '%' || line[0] == '@') continue;
    std::vector<std::string> parts = text::split(line, ':');
    const std::string label = parts.back();
    parts.pop_back();
    if (parts.empty() || label.empty() || label.find(',') != std::string::npos) {
      throw fault("a sequence needs channels and then a label, with ':' between them");
    }
    if (all.channels == 0) all.channels = std::ssize(parts);
    if (std::ssize(parts) != all.channels) {
      throw fault(std::to_string(parts.size()) +
                  " channels, where the first training sequence has " +
                  std::to_string(all.channels));
    }
    if (channels != 0 && !classes.contains(label))
      throw fault("no training sequence has the label '" + label + "'");
    all.labels.push_back(classes.emplace(label, classes.size()).first->second);

    std::vector<float>& frames = all.frames.emplace_back();
    for (std::size_t channel = 0; channel < parts.size(); ++channel) {
      const std::vector<std::string> values = text::split(parts[channel], ',');
      if (channel == 0) frames.resize(values.size() * parts.size());
      if (values.size() * parts.size() != frames.size())
        throw fault("its channels differ in length");
      for (std::size_t step = 0; step < values.size(); ++step) {
        frames[step * parts.size() + channel] =
            static_cast<float>(text::parse_number(where + "a value", values[step], {-1e30, 1e30}));
      }
    }
  }
  if (all.frames.empty()) throw InputError(path + " has no sequence");
  return all;
}

/// Each channel gets the mean 0 and the deviation 1 over the frames of `training`.
Dataset standardised(Recordings all, const Recordings& training) {
  for (std::int64_t channel = 0; channel < all.channels; ++channel) {
    const auto for_values = [&](auto& recordings, const auto& visit) {
      for (auto& frames : recordings.frames) {
        for (std::size_t i = channel; i < frames.size(); i += all.channels) visit(frames[i]);
      }
    };
    Mean mean, variance;
    for_values(training, [&](double x) { mean += {x, 1}; });
    for_values(training, [&](double x) {
      variance += {(x - mean.value()) * (x - mean.value()), 1};
    });
    const double deviation = variance.sum > 0 ? std::sqrt(variance.value()) : 1;
    for_values(all, [&](float& x) { x = static_cast<float>((x - mean.value()) / deviation); });
  }
  return Dataset().add_sequences("frames", all.frames, all.channels).add("label", all.labels);
}

class Classifier : public Model {
 public:
  Classifier(std::int64_t channels, std::int64_t classes)
      : lstm_(add<Recurrent>(
            "lstm",
            RecurrentOptions{.input_size = channels, .hidden_size = 64, .bidirectional = true})),
        output_(add<Linear>("output", 2 * 64, classes)) {}

  Var logits(Tape& tape, const Batch& batch) const {
    const Var steps = lstm_(tape, batch["frames"]).y;  // [steps, streams, 128]
    const Var pooled = tape.mean(steps, 0);            // over each sequence's own length
    return output_(tape, tape.dropout(pooled, 0.3));
  }

  Loss forward(Tape& tape, const Batch& batch) const override {
    const Var scores = logits(tape, batch);
    tape.accuracy("accuracy", scores, batch["label"]);
    return tape.cross_entropy(scores, batch["label"]);
  }

 private:
  const Recurrent& lstm_;
  const Linear& output_;
};

TrainResult train(Runtime& runtime, const Model& model, const Dataset& examples,
                  const char* folder) {
  const auto batches = example_batches(examples, {.batch_size = 32});
  const TrainerOptions options{.epochs = 40,
                               .optimizer = {.learning_rate = 5e-3, .schedule = Schedule::cosine},
                               .checkpoints = {.folder = folder}};
  return Trainer(runtime, model, *batches, /*validation=*/nullptr, options).run();
}

Dataset predict(Device& device, const Classifier& model, const Dataset& examples,
                const char* folder) {
  const Session session = Session::load(device, model, folder);
  return session.predict(examples, [&](Tape& tape, const Batch& batch) {
    return Outputs{{"label", tape.argmax(model.logits(tape, batch))}};
  });
}

int main(int argc, char** argv) try {
  if (argc != 4) throw InputError("usage: classify TRAIN.ts TEST.ts RUN_FOLDER");
  Classes classes;
  const Recordings training = read_recordings(argv[1], 0, classes);
  const Recordings test = read_recordings(argv[2], training.channels, classes);

  Runtime runtime = start_runtime();
  const Classifier model(training.channels, std::ssize(classes));
  const TrainResult result = train(runtime, model, standardised(training, training), argv[3]);
  if (!result.finished || runtime.control->rank() != 0) return result.exit_code();

  const Dataset guesses = predict(*runtime.device, model, standardised(test, training), argv[3]);
  Mean accuracy;
  for (std::int64_t i = 0; i < guesses.size(); ++i) {
    accuracy += {guesses.integers("label", i)[0] == test.labels[i] ? 1.0 : 0.0, 1};
  }
  std::cout << "{\"test_accuracy\": " << accuracy.value() << "}\n";
} catch (const Error& error) {
  std::cerr << "error: " << text::printable(error.what()) << '\n';
  return error.is_bad_input() ? 2 : 1;
}
