#include "cli/train_run.h"

#include <fmt/core.h>

#include "cli/flags/device_flags.h"
#include "data/text_batches.h"
#include "run/best_model.h"
#include "train/signals.h"
#include "use/sampler.h"

namespace cairnn::cli {
namespace {

constexpr std::size_t kPreviewCharacters = 80;
constexpr std::chrono::seconds kResultInterval{5};

std::string preview(const lm::BoundModel& bound, const text::Vocabulary& vocabulary,
                    std::uint64_t seed) {
  lm::Sampler sampler(bound, {.temperature = 0.8, .seed = seed});
  sampler.feed(vocabulary.encode("\n", "", text::Unknown::skip));
  std::vector<std::int32_t> ids(kPreviewCharacters);
  for (std::int32_t& id : ids) id = sampler.next();
  return vocabulary.decode(ids);
}

}  // namespace

TrainRun::TrainRun(TrainStart& start, const text::Corpus& corpus, Device& device,
                   logs::Console& console)
    : start_(start),
      corpus_(corpus),
      splits_(
          text::split_corpus(corpus.size(), start.settings.train_frac, start.settings.valid_frac)),
      device_(device),
      console_(console),
      folder_(start.settings.output_dir),
      result_{.params = settings_text(start.settings, corpus.vocabulary().size()),
              .encoding = start.settings.encoding} {}

train::Extras TrainRun::prepare(train::TrainingLoop& loop, const lm::CharModel& model) {
  train::Progress& progress = loop.progress();
  if (start_.settings.log_to_file && start_.kind == TrainStart::Kind::resumed) {
    console_.log_to(held(), lm::kLogFileName);
  }
  if (start_.checkpoint) loop.restore(*start_.checkpoint);
  if (start_.weights) {
    lm::warm_start(*start_.weights, loop.learner(), progress);
    console_.info(fmt::format("starting from {} at step {}", start_.weights->checkpoint.string(),
                              progress.step));
  }
  if (start_.extended) progress.stale_validations = 0;
  claim_folder();
  enter_best(progress);
  start_.checkpoint.reset();
  start_.copied_best.reset();
  start_.weights.reset();
  start_.best.reset();

  const auto show_sample = [this, &loop, &model] {
    train::Learner& learner = loop.learner();
    console_.sample("sample", preview({device_, model, learner.layout(), learner.scored_weights()},
                                      corpus_.vocabulary(), loop.progress().step));
  };
  return {.annotations = {.side_files = {{"param.json", result_.params},
                                         {"vocab.json", corpus_.vocabulary().to_json()}},
                          .record = start_.record.to_json()},
          .score_to_beat = start_.record.score_to_beat,
          .verbose = start_.settings.verbose > 0,
          .reset_decay_name = "--reset_decay",
          .on_validated = show_sample,
          .on_durable = [this] { write_result_now_and_then(); }};
}

void TrainRun::claim_folder() {
  const bool resumed = start_.kind == TrainStart::Kind::resumed;
  if (!start_.store) {
    if (start_.folder_as_found) start_.folder_as_found->check();
    start_.store = open_store(folder_, console_);
    // Even --overwrite is only about what was there when the command began.
    if (start_.store->manager().latest()) {
      throw InputError(fmt::format(
          "another run has just saved into {}; continue that one, or choose another --output_dir",
          folder_.string()));
    }
  }
  const bool ours = lm::read_result(folder_).has_value();
  if (!ours && !resumed) lm::keep_originals(held());
  if (!resumed) {
    if (start_.overwrite) {
      // First, so that a kill in between cannot leave a result that names lost checkpoints.
      if (ours) lm::replace_file(folder_ / "result.json", result_.to_json(), held().files());
      if (ours) lm::remove_file(folder_ / lm::kLogFileName, held().files());
      start_.store->manager().discard_all();
    }
    lm::remove_file(folder_ / "metrics.jsonl", held().files());
    const logs::MetricLog cleared(held(), 0,
                                  [this](const std::string& text) { console_.warn(text); });
  }
  if (start_.settings.log_to_file && !resumed) console_.log_to(held(), lm::kLogFileName);
  // A foreign run is read through its own files until it has a checkpoint of ours. A run that goes
  // on stays as it was recorded until it has a new one.
  if (!resumed && start_.kind != TrainStart::Kind::taken_over) write_result();
}

void TrainRun::enter_best(train::Progress& progress) {
  ckpt::Manager& manager = start_.store->manager();
  std::optional<double>& to_beat = start_.record.score_to_beat;
  start_.store->attach(device_);
  if (const std::optional<ckpt::Reader>& best = start_.copied_best;
      best && best->metric() && !start_.best) {
    lm::SavedModel weights = lm::read_native_model(*best, {});
    weights.step = best->step().value_or(0);
    lm::adopt_as_best(manager, weights, *best->metric());
  }
  if (start_.best) {
    std::optional<double> perplexity = start_.settings.best_valid_ppl;
    if (!perplexity && splits_.valid.size >= 2) {
      perplexity = lm::score_saved(device_, *start_.best, corpus_, splits_.valid,
                                   lm::ScoringBatches::validation_streams(splits_.valid.size))
                       .value()
                       .perplexity();
    }
    if (perplexity) {
      lm::adopt_as_best(manager, *start_.best, *perplexity);
      console_.info(fmt::format("the best so far is {}, with validation perplexity {:.4f}",
                                start_.best->checkpoint.string(), *perplexity));
      progress.best_valid_ppl = std::min(progress.best_valid_ppl, *perplexity);
    }
  }
  if (to_beat) progress.best_valid_ppl = std::min(progress.best_valid_ppl, *to_beat);
}

void TrainRun::write_result() {
  result_.best_valid_ppl = start_.record.score_to_beat;
  result_.look_up_checkpoints(folder_);
  lm::replace_file(folder_ / "result.json", result_.to_json(), held().files());
  if (std::exchange(vocabulary_written_, true) && exists(folder_ / "vocab.json")) return;
  lm::replace_file(folder_ / "vocab.json", corpus_.vocabulary().to_json(), held().files());
}

void TrainRun::write_result_now_and_then() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_result_) return;
  next_result_ = now + kResultInterval;
  refresh_result();
}

void TrainRun::refresh_result() {
  try {
    write_result();
  } catch (const std::runtime_error& error) {
    if (!held().lost()) console_.warn(error.what());
  }
}

bool TrainRun::test_best_model() {
  if (splits_.test.size < 2) return true;
  ckpt::Manager& manager = start_.store->manager();
  std::optional<ckpt::Reader> checkpoint = manager.open_best();
  if (!checkpoint) checkpoint = manager.open_latest();
  const lm::SavedModel best = lm::read_native_model(checkpoint.value(), {});
  const std::optional<train::Score> score =
      lm::score_saved(device_, best, corpus_, splits_.test, 1,
                      [this] { return train::SignalScope::stop_signal() != 0 || held().lost(); });
  if (score) result_.test_ppl = score->perplexity();
  return score.has_value();
}

const lm::RunResult& TrainRun::conclude(TrainResult& outcome) {
  if (outcome.finished && outcome.signal == 0) {
    pass_on_warnings(
        device_, [&] { result_.finished = test_best_model(); },
        [this](const std::string& text) { console_.warn(text); });
    if (!result_.finished) outcome.signal = train::SignalScope::stop_signal();
  }
  // A finished run that was to go on, but stopped before its first step, is still finished.
  const std::optional<lm::RunResult> recorded = lm::read_result(folder_);
  held().check();
  if (!result_.finished && recorded && recorded->finished && recorded->step == outcome.step) {
    return result_ = *recorded;
  }
  write_result();
  return result_;
}

}  // namespace cairnn::cli
