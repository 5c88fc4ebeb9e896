#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "cairnn/lm/score.h"
#include "cairnn/nn/signals.h"
#include "cairnn/text/printable.h"
#include "cli/command.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

std::string describe_score(const lm::TrainedModel& model, const lm::Score& score) {
  return fmt::format(
      "{}: perplexity {:.5f}, loss {:.5f} nats, {:.5f} bits a character, {} predictions",
      model.checkpoint().string(), score.perplexity(), score.loss, score.bits_per_character(),
      score.predictions);
}

void print_score(const lm::TrainedModel& model, const lm::Score& score) {
  print_line(text::printable(describe_score(model, score)));
}

void print_line_rows(const lm::TrainedModel& model, lm::FileScorer& scorer) {
  constexpr std::size_t kBytesAtOnce = 1 << 16;
  std::string rows;
  const lm::Score total = scorer.score_lines(model, [&](const auto& line, const lm::Score& score) {
    fmt::format_to(std::back_inserter(rows), "{:.6f}\t{}\t{}\n", score.loss, score.predictions,
                   text::printable(model.vocabulary().decode(line)));
    if (rows.size() >= kBytesAtOnce) print(std::exchange(rows, {}));
  });
  print(rows);
  note(describe_score(model, total));
}

void print_lines_json(const lm::TrainedModel& model, lm::FileScorer& scorer) {
  auto lines = nlohmann::ordered_json::array();
  const lm::Score total = scorer.score_lines(model, [&](const auto&, const lm::Score& score) {
    nlohmann::ordered_json& line = lines.emplace_back();
    line["loss"] = score.loss;
    line["predictions"] = score.predictions;
  });
  nlohmann::ordered_json result = score_json(total, model);
  result["lines"] = std::move(lines);
  print_json(result);
}

int watch_run(const Arguments& arguments, lm::FileScorer& scorer) {
  const lm::ModelSource source = model_source(arguments);
  if (!source.checkpoint.empty()) {
    throw InputError("--watch follows the run in --init_dir, so it cannot take --model_path");
  }
  if (arguments.on("per_line"))
    throw InputError("--watch gives totals, so it cannot take --per_line");
  const std::chrono::duration<double> timeout(
      arguments.given("timeout") ? arguments.number("timeout") : Arguments::kInfinity);
  const bool json = arguments.on("json");
  const SignalScope signals;
  bool has_scored = false;  // the JSON list appears as it grows
  const bool all_finite = scorer.watch(source, timeout, [&](const auto& model, const auto& score) {
    if (json) print(std::exchange(has_scored, true) ? "," : "[");
    json ? print_json(score_json(score, model), /*one_line=*/true) : print_score(model, score);
  });
  if (json) print_line(has_scored ? "]" : "[]");
  if (const int signal = SignalScope::stop_signal()) return kExitSignalBase + signal;
  return all_finite ? kExitDone : kExitFailed;
}

int run_eval(const Arguments& arguments) {
  const std::vector<std::string> splits = {"all", "train", "valid", "test"};
  const auto split = std::ranges::find(splits, arguments.choice("split", splits)) - splits.begin();
  for (const std::string name : {"valid", "test"}) {
    if (!arguments.given(name + "_file") || splits[split] != "all") continue;
    throw InputError(fmt::format("--{0}_file is read only with --split {0}", name));
  }
  lm::FileScorer scorer(read_settings(arguments), {lm::Split(split), unknown_rule(arguments)});
  if (arguments.on("watch")) return watch_run(arguments, scorer);
  if (arguments.given("timeout")) throw InputError("--timeout ends --watch, which is not given");
  const lm::TrainedModel model(model_source(arguments));
  if (arguments.on("per_line")) {
    arguments.on("json") ? print_lines_json(model, scorer) : print_line_rows(model, scorer);
    return kExitDone;
  }
  const lm::Score score = scorer.score(model);
  arguments.on("json") ? print_json(score_json(score, model)) : print_score(model, score);
  return kExitDone;
}

}  // namespace

Command eval_command() {
  const std::vector<Flag> flags = with_model_flags({
      {"data_file", "PATH...", "the files and folders to score (default: the run's corpus)"},
      {"per_line", "", "score each line alone, and print its loss, its predictions and itself"},
      {"split", "NAME", "the part of it: all, train, valid or test", "all"},
      {"encoding", "NAME", "of the text (default: the run's)"},
      {"newlines", "lf|keep", "lf turns CRLF and CR into LF (default: the run's)"},
      {"train_frac", "X", "the share of the train split (default: the run's)"},
      {"valid_frac", "X", "the share of the valid split (default: the run's)"},
      {"valid_file", "PATH...", "the valid split, if it has files of its own (default: the run's)"},
      {"test_file", "PATH...", "likewise the test split (default: the run's)"},
      {"watch", "", "score the run's latest checkpoint, and then each new one"},
      {"timeout", "SECONDS", "end --watch after this long without a new checkpoint"},
      json_flag(),
  });
  return {.name = "eval",
          .summary = "score text",
          .details =
              "It reads the text as one stream, and scores all but its first character or subword; "
              "a model of examples scores each from its start to its end. It uses "
              "the run's best checkpoint, or its latest if there is none.",
          .flags = with_device_flags(flags),
          .examples = {"cairnn eval --init_dir output --data_file corpus.txt --split test",
                       "cairnn eval --init_dir output --data_file other.txt --unknown skip --json",
                       "cairnn eval --init_dir output --data_file names.txt --per_line",
                       "cairnn eval --init_dir output --data_file held_out.txt --watch"},
          .run = run_eval};
}

}  // namespace cairnn::cli
