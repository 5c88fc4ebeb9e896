#include <fmt/core.h>

#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>

#include "cairnn/ckpt/watch.h"
#include "cairnn/core/error.h"
#include "cairnn/text/unicode.h"
#include "cli/command.h"
#include "cli/flags/trained_model.h"
#include "cli/output.h"
#include "cli/train_settings.h"
#include "train/signals.h"
#include "use/scoring.h"

namespace cairnn::cli {
namespace {

/// Scores one text with one model after another. It reads the text once, so that may be a pipe.
class TextScorer {
 public:
  explicit TextScorer(const Arguments& arguments)
      : asked_(read_settings(arguments)),
        split_(arguments.choice("split", {"all", "train", "valid", "test"})),
        unknown_(unknown_rule(arguments)) {}

  /// Nothing if `interrupted` says so.
  std::optional<nlohmann::ordered_json> score(const lm::SavedModel& saved,
                                              const std::function<bool()>& interrupted = {}) {
    if (!corpus_ || corpus_->vocabulary() != saved.vocabulary) load_text(saved);
    if (!device_) device_ = open_chosen_device(asked_.device_choice());
    const lm::LoadedModel model(*device_, saved);
    std::optional<train::Score> score;
    pass_on_warnings(*device_, [&] {
      score = lm::score(model.bound(), lm::ids_of(*corpus_, range_), interrupted);
    });
    if (!score) return std::nullopt;
    return score_json(*score, saved.checkpoint);
  }

 private:
  void load_text(const lm::SavedModel& saved) {
    const TrainSettings run = parse_saved_settings(saved.settings, saved.checkpoint.string());
    if (!asked_.given("data_file") && !run.given("data_file")) {
      throw InputError("name the text to score with --data_file");
    }
    const TrainSettings settings = layer_settings(asked_, run);
    settings.require_data_file();
    if (split_ == "valid" || split_ == "test") check_fractions(settings);
    text::CorpusOptions options = settings.corpus_options();
    // The splits of a --test run are of its first characters, but "all" is the whole file.
    if (split_ == "all") options.max_characters = text::CorpusOptions().max_characters;
    options.vocabulary = &saved.vocabulary;
    options.grow = false;
    options.unknown = unknown_;
    corpus_ = text::Corpus::load(settings.data_file, options);
    if (corpus_->skipped() > 0) {
      note(fmt::format("skipped {} characters that the model lacks", corpus_->skipped()));
    }

    const text::Splits splits =
        text::split_corpus(corpus_->size(), settings.train_frac, settings.valid_frac);
    range_ = {0, corpus_->size()};
    if (split_ == "train") range_ = splits.train;
    if (split_ == "valid") range_ = splits.valid;
    if (split_ == "test") range_ = splits.test;
    if (range_.size < 2) {
      throw InputError(fmt::format(
          "--split {} of {} has {} of the 2 characters that one prediction needs; use {}", split_,
          settings.data_file, range_.size,
          corpus_->size() < 2 ? "a longer text" : "another split"));
    }
  }

  TrainSettings asked_;
  std::string split_;
  text::Unknown unknown_;
  std::optional<text::Corpus> corpus_;
  text::Range range_;
  std::unique_ptr<Device> device_;
};

void print_score(const nlohmann::ordered_json& score) {
  print_line(text::printable(fmt::format(
      "{}: perplexity {:.5f}, loss {:.5f} nats, {:.5f} bits a character, {} predictions",
      score["model"].get<std::string>(), score["ppl"].get<double>(), score["loss"].get<double>(),
      score["bpc"].get<double>(), score["predictions"].get<std::int64_t>())));
}

int watch_run(const Arguments& arguments, TextScorer& scorer) {
  lm::ModelRequest request = model_request(arguments);
  if (!request.checkpoint.empty()) {
    throw InputError("--watch follows the run in --init_dir, so it cannot take --model_path");
  }
  const ckpt::Seconds timeout(arguments.given("timeout") ? arguments.number("timeout")
                                                         : Arguments::kInfinity);
  const train::SignalScope signals;
  const auto stopped = [] { return train::SignalScope::stop_signal() != 0; };
  JsonList scores;
  int exit_code = kExitDone;

  std::optional<ckpt::Path> last;
  auto idle_since = std::chrono::steady_clock::now();
  while (!stopped()) {
    // Short waits, so that a signal is noticed.
    const auto found = ckpt::wait_for_new_checkpoint(request.run, last, ckpt::Seconds(0.1));
    if (!found) {
      if (std::chrono::steady_clock::now() - idle_since >= timeout) break;
      continue;
    }
    last = found;
    request.checkpoint = *found;
    try {
      const auto score = scorer.score(lm::open_model(request), stopped);
      if (score && arguments.on("json")) scores.add(*score);
      if (score && !arguments.on("json")) print_score(*score);
    } catch (const ckpt::CheckpointNotFound&) {
      warn(fmt::format("{} was pruned before it could be scored", found->string()));
    } catch (const ckpt::DamagedError& error) {
      warn(error.what());
    } catch (const lm::NonFiniteWeights& error) {
      warn(error.what());
      exit_code = kExitFailed;
    }
    idle_since = std::chrono::steady_clock::now();
  }
  if (arguments.on("json")) scores.close();
  return stopped() ? kExitSignalBase + train::SignalScope::stop_signal() : exit_code;
}

int run_eval(const Arguments& arguments) {
  TextScorer scorer(arguments);
  if (arguments.on("watch")) return watch_run(arguments, scorer);
  if (arguments.given("timeout")) throw InputError("--timeout ends --watch, which is not given");
  const nlohmann::ordered_json score =
      scorer.score(lm::open_model(model_request(arguments))).value();
  if (arguments.on("json")) {
    print_json(score);
  } else {
    print_score(score);
  }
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
