#include "train/training_loop.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cairnn/core/phrase.h"
#include "train/signals.h"
#include "train/state/record.h"
#include "train/state/replica_state.h"
#include "train/step/execution.h"
#include "train/step/schedule.h"

namespace cairnn::train {
namespace {

/// The votes before these are for kStopSignals.
enum Vote { kStop = kStopSignals.size(), kSave };
static_assert(kSave < Votes().size());

constexpr std::int64_t kMostUnsoundSteps = 25;

}  // namespace

TrainingLoop::TrainingLoop(Device& device, const ReplicaGroup& replicas, const Model& model,
                           BatchSource& training, BatchSource* validation,
                           const TrainerOptions& options, logs::Console& console)
    : options_(options),
      console_(console),
      learner_(device, replicas, model, training, options),
      validator_(validation != nullptr ? std::make_unique<Validator>(learner_, *validation)
                                       : nullptr),
      scores_(options.metrics, learner_.runner(), validator_ ? &validator_->blank() : nullptr),
      reports_(learner_) {}

void TrainingLoop::restore(const ckpt::Reader& checkpoint) {
  restored_carried_ = restore_on_root(checkpoint, options_.checkpoints.restore, learner_, progress_,
                                      console_.warner());
  scores_.resume(saved_unlogged_metrics(checkpoint));
  console_.info(
      fmt::format("resuming from {} at step {}", checkpoint.path().string(), progress_.step));
  if (options_.optimizer.reset_decay && std::exchange(learner_.adam().rate_scale(), 1) != 1) {
    save_wanted_ = true;  // whoever resumes this run will not ask again
    console_.info(fmt::format("the plateau decay is dropped: the learning rate is {:.4g} again",
                              learner_.adam().rate()));
  }
}

void TrainingLoop::begin(RunStore* store, Extras extras) {
  store_ = store;
  extras_ = std::move(extras);
  const ReplicaGroup& replicas = learner_.replicas();
  const CheckpointOptions& checkpoints = options_.checkpoints;
  share_from_root(learner_, progress_, std::exchange(restored_carried_, {}));
  const std::vector<std::string> tunings = replicas.all_gather(learner_.device().tuning());
  replicas.together([&] {
    scores_.choose_ranking(progress_);
    if (store != nullptr) {
      store->manager().set_retention({.latest = checkpoints.max_to_keep,
                                      .best = checkpoints.best_checkpoints,
                                      .better = progress_.better(),
                                      .score_to_beat = extras_.score_to_beat});
      const std::optional<ckpt::CheckpointInfo> latest = store->manager().latest();
      if (latest && latest->step == progress_.step) saved_step_ = progress_.step;
      if (options_.host.write_curves) {
        observers_.push_back(
            &curves_.emplace(store->folder(), progress_.step, scores_.unit(), console_.warner()));
      }
    }
    if (!checkpoints.folder.empty()) {
      saver_.emplace(learner_, progress_, store, extras_.annotations, tunings);
    }
  });
  observers_.push_back(&printer_.emplace(console_, scores_.unit(), options_.host.verbose));
  observers_.insert(observers_.end(), options_.host.observers.begin(),
                    options_.host.observers.end());
  save_wanted_ = replicas.any(save_wanted_);
  saved_step_ = replicas.any(saved_step_ >= 0) && !save_wanted_ ? progress_.step : -1;
  if (!complete()) say_decayed_rate();
}

TrainResult TrainingLoop::run() {
  std::optional<SignalScope> signals;
  if (options_.host.handle_signals) signals.emplace();
  scores_.restart_clock();
  started_ = Clock::now();
  save_timer_.restart(started_);
  stop_wanted_ = false;
  stop_signal_ = 0;
  const std::int64_t save_every = options_.checkpoints.save_every;
  while (!complete() && !stop_wanted_ && stop_signal_ == 0) {
    if (progress_.validation_due == 0) {
      if (options_.max_steps && progress_.step >= *options_.max_steps) break;
      take_step();
      if (save_every > 0 && progress_.step % save_every == 0) save_wanted_ = true;
    }
    read_reports(progress_.validation_due != 0);
    if (progress_.validation_due != 0) {
      validate();
      pass_on_device_warnings();
    } else if (save_wanted_) {
      save_between_validations();
    }
    tell_of_saves();
    // A run alone need not wait for a vote.
    if (learner_.replicas().size() == 1 && wants_stop(options_.host)) stop_wanted_ = true;
  }
  extras_.stays_open ? read_reports(true) : close();
  tell_of_saves();
  const auto known = [](double x) { return std::isfinite(x) ? std::optional(x) : std::nullopt; };
  return {.finished = complete(),
          .signal = stop_signal_,
          .step = progress_.step,
          .best_valid_ppl = known(progress_.released_score),
          .best_metric = progress_.best_metric,
          .best_score = known(progress_.best_score)};
}

double TrainingLoop::epochs_done() const {
  const auto done = static_cast<double>(progress_.batch_in_epoch);
  const auto left = static_cast<double>(learner_.source().batches_left());
  return static_cast<double>(progress_.epoch) + (done == 0 ? 0 : done / (done + left));
}

StepEvent TrainingLoop::step_event(const StepReport& report) const {
  const std::int64_t cycle = options_.optimizer.update_cycle;
  const auto steps_in = [&](std::int64_t batches) { return (batches + cycle - 1) / cycle; };
  const std::int64_t left = progress_.batch_in_epoch == 0 ? 0 : learner_.source().batches_left();
  const std::int64_t epoch = progress_.epoch + (left > 0 ? 1 : 0);
  const std::int64_t last =
      progress_.step + steps_in(left) + (options_.epochs - epoch) * steps_in(epoch_batches_);
  return {.step = report.step,
          .last_step = std::min(last, options_.max_steps.value_or(last)),
          .epoch = epoch,
          .epochs = options_.epochs,
          .loss = report.loss(),
          .skipped = report.skipped()};
}

bool TrainingLoop::is_sound(const Mean& loss) const {
  return loss.count == 0 || (std::isfinite(loss.value()) &&
                             (options_.max_loss == 0 || loss.value() <= options_.max_loss));
}

Votes TrainingLoop::cast_votes() {
  Votes votes{};
  const Clock::time_point now = Clock::now();
  const bool is_out_of_time =
      options_.max_time > 0 &&
      std::chrono::duration<double>(now - started_).count() >= options_.max_time;
  for (std::size_t i = 0; i < kStopSignals.size(); ++i) {
    if (SignalScope::stop_signal() == kStopSignals[i]) votes[i] = 1;
  }
  // A lost folder is reported when the run closes.
  if (is_out_of_time || has_lost_folder() || wants_stop(options_.host)) {
    votes[kStop] = 1;
  }
  if (std::ranges::count_if(options_.host.observers, &Observer::wants_save) > 0 ||
      take_save_signal() || (learner_.replicas().is_root() && save_timer_.is_due(now))) {
    votes[kSave] = 1;
    save_timer_.note_save(now);
  }
  return votes;
}

void TrainingLoop::count_votes(const StepTally& tally) {
  for (std::size_t i = 0; i < kStopSignals.size(); ++i) {
    if (tally.votes[i] > 0) stop_signal_ = kStopSignals[i];
  }
  if (tally.votes[kStop] > 0) stop_wanted_ = true;
  if (tally.votes[kSave] > 0) save_wanted_ = true;
}

void TrainingLoop::take_step() {
  if (progress_.batch_in_epoch == 0) learner_.start_epoch();
  const std::int64_t before = progress_.batch_in_epoch;
  const std::int64_t left = learner_.source().batches_left();
  if (left == 0 && before == 0) throw InputError("the training source has no batch");
  // A smaller batch can drop the only streams that had data left.
  if (left == 0) return end_epoch();
  epoch_batches_ = before + left;
  const std::int64_t batches = std::min(options_.optimizer.update_cycle, left);
  const double factor = next_schedule_factor();

  learner_.accumulate(progress_.batches, batches, cast_votes());
  if (store_ != nullptr) store_->wait_for_copies();
  learner_.adam().update(factor);

  proven_sound_ = false;
  ++progress_.step;
  progress_.batches += batches;
  progress_.batch_in_epoch += batches;
  const std::int64_t parts = options_.validations_per_epoch;
  if (batches == left) {
    end_epoch();
  } else if (progress_.batch_in_epoch * parts / epoch_batches_ > before * parts / epoch_batches_) {
    progress_.validation_due = 1;
  }
  reports_.request(progress_.step, epochs_done());
  if (!std::exchange(has_stepped_, true)) say_what_runs();
}

double TrainingLoop::next_schedule_factor() const {
  return schedule_factor(options_.optimizer, progress_.step - progress_.first_step, epochs_done(),
                         options_.epochs);
}

/// A resumed run may be far from the rate that its options name.
void TrainingLoop::say_decayed_rate() {
  const double plateau = learner_.adam().rate_scale();
  const double schedule = next_schedule_factor();
  if (plateau == 1 && (schedule == 1 || progress_.step == progress_.first_step)) return;
  std::string line =
      fmt::format("the learning rate is now {:.4g}: {}", learner_.adam().rate() * schedule,
                  options_.optimizer.learning_rate);
  if (schedule != 1) line += fmt::format(" times {:.4g} from its schedule", schedule);
  if (plateau != 1) {
    line += phrase(" times {:.4g} from plateau decay, which `reset_decay` drops", plateau);
  }
  console_.info(line);
}

void TrainingLoop::say_what_runs() {
  for (const std::string& line : Execution::of(learner_).lines) console_.info(line);
  pass_on_device_warnings();
}

void TrainingLoop::pass_on_device_warnings() {
  for (const std::string& warning : device_warnings(learner_.device(), learner_.replicas())) {
    if (warnings_passed_on_.insert(warning).second) console_.warn(warning);
  }
}

void TrainingLoop::end_epoch() {
  ++progress_.epoch;
  progress_.batch_in_epoch = 0;
  progress_.validation_due = 1;
}

void TrainingLoop::read_reports(bool catch_up) {
  while (const std::optional<StepReport> report = reports_.take(catch_up)) {
    count_votes(report->state.last);
    scores_.add_step(*report);
    const StepEvent event = step_event(*report);
    for (Observer* observer : observers_) observer->on_step(event);
    if (report->step % options_.progress_freq == 0) end_point();
    // It shows nothing of the weights, good or bad.
    if (!report->skipped() && report->loss().count == 0) {
      if (!std::exchange(has_met_empty_step_, true)) {
        console_.warn(
            fmt::format("step {}: all its predictions are masked, or its sequences empty; "
                        "such a step changes no weight",
                        report->step));
      }
      continue;
    }
    if (!report->skipped() && is_sound(report->loss())) {
      unsound_steps_ = 0;
      if (saver_) saver_->confirm(report->step - 1);
      continue;
    }
    if (report->skipped() && unsound_steps_ == 0) {
      console_.warn(
          fmt::format("step {}: the loss or its gradient is non-finite; skipping updates "
                      "until it is finite again",
                      report->step));
    }
    if (++unsound_steps_ >= kMostUnsoundSteps) give_up();
  }
}

void TrainingLoop::end_point() {
  const std::optional<TrainingEvent> point = scores_.end_point();
  if (!point) return;
  for (Observer* observer : observers_) observer->on_training_point(*point);
}

void TrainingLoop::tell_of_saves() {
  if (store_ == nullptr) return;
  for (const ckpt::SaveResult& result : store_->manager().poll()) {
    if (!result.error.empty()) continue;
    if (const auto choice = save_timer_.measure(result)) console_.info(*choice);
    for (Observer* observer : observers_) observer->on_saved(result);
  }
}

void TrainingLoop::validate() {
  const std::int64_t left = progress_.batch_in_epoch == 0 ? 0 : learner_.source().batches_left();
  const auto require_unmoved_source = [&] {
    if (learner_.source().batches_left() >= left) return;
    throw InputError("the training source was read in mid-epoch; score a second one in its place");
  };
  bool stop_asked = false;  // an observer may ask just once
  end_point();
  require_equal_weights(learner_, progress_.step);
  ValidationEvent event{
      .step = progress_.step, .epochs_done = epochs_done(), .session = learner_.scored()};
  std::optional<double> score;
  if (validator_) {
    const std::optional<Metrics> metrics = validator_->run(stop_signal_, [&] {
      return has_lost_folder() || (stop_asked |= wants_stop(options_.host));
    });
    require_unmoved_source();
    if (!metrics) {
      // The validation stays due, so the run that resumes does it and decides the same.
      stop_wanted_ = true;
      return;
    }
    event.metrics = scores_.with_derived(*metrics);
    for (const DerivedMetric& metric : extras_.validation_metrics)
      event.metrics[metric.name] = {metric.compute(*metrics), 1};
    event.is_finite = is_sound(metrics->at(kLoss));
    score = scores_.score_of(event.metrics, progress_);
    if (event.is_finite && !std::isfinite(*score)) {
      console_.warn(fmt::format("step {}: the validation's {} is {}, so it cannot be the best",
                                progress_.step, progress_.best_metric, *score));
    }
    event.is_best = event.is_finite && progress_.offer(*score);
    progress_.stale_validations = event.is_best ? 0 : progress_.stale_validations + 1;
  } else {
    event.is_finite = probe_weights();
  }
  // The curves must have the point before it is saved, and a host's observer must not cost the
  // save.
  if (curves_) curves_->on_validation(event);
  printer_->on_validation(event);
  if (validator_ && !event.is_best && options_.optimizer.schedule == Schedule::plateau) {
    learner_.adam().rate_scale() *= options_.optimizer.decay_rate;
    console_.info(fmt::format("learning rate now {:.4g}", learner_.adam().rate()));
  }
  progress_.validation_due = 0;
  proven_sound_ = event.is_finite;
  if (proven_sound_) {
    const std::int64_t keep_every = options_.checkpoints.keep_every;
    save({.metric = score && std::isfinite(*score) ? score : std::nullopt,
          .keep_forever =
              keep_every > 0 && progress_.batch_in_epoch == 0 && progress_.epoch % keep_every == 0,
          .provisional = unsound_steps_ > 0});
  } else {
    console_.warn(
        fmt::format("step {}: the model's loss is non-finite, so it is not saved", progress_.step));
  }
  for (Observer* observer : options_.host.observers) observer->on_validation(event);
  require_unmoved_source();
  if (learner_.replicas().any(stop_asked || wants_stop(options_.host))) stop_wanted_ = true;
  scores_.restart_clock();
}

bool TrainingLoop::probe_weights() {
  const auto probe = [&] { return is_sound(probe_loss(learner_)) ? "sound" : ""; };
  return !learner_.replicas().from_root(probe).empty();
}

void TrainingLoop::save_between_validations() {
  // A run that resumes from here logs only later steps, so the curves must have all up to here.
  read_reports(true);
  if (unsound_steps_ == 0) save({.provisional = true});
}

void TrainingLoop::save(ckpt::SaveOptions how) {
  save_wanted_ = false;
  save_timer_.note_save(Clock::now());
  saved_step_ = progress_.step;
  if (!saver_) return;
  scores_.add_stall(saver_->save(std::move(how), scores_.unlogged()));
}

void TrainingLoop::close() {
  read_reports(true);
  console_.end_progress();
  if (saver_) learner_.replicas().on_root([&] { store_->folder().check(); });
  if (!proven_sound_ && !probe_weights()) give_up();
  if (saved_step_ != progress_.step) save({.provisional = unsound_steps_ > 0});
  if (!saver_) return;
  if (unsound_steps_ == 0) saver_->confirm(progress_.step);
  learner_.replicas().on_root([&] { store_->manager().wait(); });
}

void TrainingLoop::give_up() {
  console_.end_progress();
  if (saver_) learner_.replicas().together([&] { saver_->drop_unconfirmed(); });
  throw SharedError(fmt::format(
      "training diverged: the loss or its gradient is still non-finite at step {}. The good "
      "checkpoints are kept; run again with a lower learning rate to go on from the last one",
      progress_.step));
}

}  // namespace cairnn::train
