#include <fmt/core.h>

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

void print_score(const lm::TrainedModel& model, const lm::Score& score) {
  print_line(text::printable(fmt::format(
      "{}: perplexity {:.5f}, loss {:.5f} nats, {:.5f} bits a character, {} predictions",
      model.checkpoint().string(), score.perplexity(), score.loss, score.bits_per_character(),
      score.predictions)));
}

int watch_run(const Arguments& arguments, lm::FileScorer& scorer) {
  const lm::ModelSource source = model_source(arguments);
  if (!source.checkpoint.empty()) {
    throw InputError("--watch follows the run in --init_dir, so it cannot take --model_path");
  }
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
  lm::FileScorer scorer(read_settings(arguments), {lm::Split(split), unknown_rule(arguments)});
  if (arguments.on("watch")) return watch_run(arguments, scorer);
  if (arguments.given("timeout")) throw InputError("--timeout ends --watch, which is not given");
  const lm::TrainedModel model(model_source(arguments));
  const lm::Score score = scorer.score(model);
  arguments.on("json") ? print_json(score_json(score, model)) : print_score(model, score);
  return kExitDone;
}

}  // namespace

Command eval_command() {
  const std::vector<Flag> flags = with_model_flags({
      {"data_file", "FILE", "the text to score (default: the run's corpus)"},
      {"split", "NAME", "the part of it: all, train, valid or test", "all"},
      {"encoding", "NAME", "of the text (default: the run's)"},
      {"newlines", "lf|keep", "lf turns CRLF and CR into LF (default: the run's)"},
      {"train_frac", "X", "the share of the train split (default: the run's)"},
      {"valid_frac", "X", "the share of the valid split (default: the run's)"},
      {"watch", "", "score the run's latest checkpoint, and then each new one"},
      {"timeout", "SECONDS", "end --watch after this long without a new checkpoint"},
      json_flag(),
  });
  return {.name = "eval",
          .summary = "score text",
          .details =
              "It reads the text as one stream, and scores each character but the first. It uses "
              "the run's best checkpoint, or its latest if there is none.",
          .flags = with_device_flags(flags),
          .examples = {"cairnn eval --init_dir output --data_file corpus.txt --split test",
                       "cairnn eval --init_dir output --data_file other.txt --unknown skip --json",
                       "cairnn eval --init_dir output --data_file held_out.txt --watch"},
          .run = run_eval};
}

}  // namespace cairnn::cli
