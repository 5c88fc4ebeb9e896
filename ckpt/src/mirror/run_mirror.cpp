// Invariant: a run never starts afresh, or from an older step, because of what a mirror failed to
// say, unless a warning tells of it and the run folder has a checkpoint to go on from.

#include "mirror/run_mirror.h"

#include <fmt/core.h>

#include <cmath>

#include "base/names.h"
#include "base/text.h"
#include "mirror/fetch.h"
#include "mirror/uploader.h"

namespace cairnn::ckpt {
namespace {

/// A run that has a checkpoint of its own waits no longer for the mirror's first answer.
constexpr Duration kTimeToAnswer{10};
constexpr double kLongestTimeout = 1e9;

const MirrorOptions& checked_mirror(const MirrorOptions& options) {
  if (!(options.timeout > 0 && options.timeout <= kLongestTimeout)) {
    throw InputError(fmt::format("a mirror's timeout must be over 0 seconds and at most {}, not {}",
                                 kLongestTimeout, options.timeout));
  }
  for (const std::string& name : options.companions) {
    const bool is_taken = name == kRecentFolder || name == kBestFolder || name == kIdentityName ||
                          name == kWriterName;
    if (is_plain_file_name(name) && !is_taken) continue;
    throw InputError(
        fmt::format("{} cannot name a companion; use one like \"log.txt\"", json_quoted(name)));
  }
  return options;
}

std::int64_t latest_step(const Holdings& holdings) {
  const std::vector<Stored> order = resume_order(holdings.recent, holdings.best);
  return order.empty() ? -1 : order.front().step();
}

bool is_empty(const Holdings& holdings) {
  return holdings.recent.empty() && holdings.best.empty() && !holdings.has_damaged;
}

}  // namespace

RunMirror::RunMirror(RunFolder& run, std::shared_ptr<IdentityFile> identity, FileSystem& files,
                     const MirrorOptions& options, Warn warn)
    : run_(run), timeout_(checked_mirror(options).timeout) {
  const auto voice = std::make_shared<Voice>();
  voice->warn = std::move(warn);
  voice_ = {voice.get(), [voice](Voice*) {
              const std::lock_guard lock(voice->mutex);
              voice->is_silenced = true;
            }};
  const auto speak = [voice](const std::string& message) {
    const std::lock_guard lock(voice->mutex);
    try {
      if (!voice->is_silenced) emit(voice->warn, message);
    } catch (...) {
      emit({}, message);
    }
  };
  const Path& folder = run.held_files()->folder();
  link_ = std::make_shared<const MirrorLink>(MirrorLink{
      run.held_files(), std::move(identity), &files == &system_files() ? absolute(folder) : folder,
      Destination(options.destination, files, folder), options.companions, speak});
  open();
}

RunMirror::~RunMirror() {
  if (!follower_ || follower_->was_awaited() || link_->run->lost()) return;
  const std::string cause = follower_->await(timeout_, Follower::Patience::one_try);
  if (!cause.empty()) emit(link_->warn, lack(cause));
}

Survey RunMirror::survey_within(Duration time) const {
  Errand<Survey> errand([link = link_](std::stop_token stop) {
    return Survey::of(*link->destination.open(std::move(stop)), link->companions);
  });
  try {
    if (errand.ends_within(time)) return errand.take();
    throw MirrorError(fmt::format("it gave no answer in {} seconds", time.count()));
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    throw MirrorError(fmt::format("the mirror {} cannot be reached ({})", name(), error.what()));
  }
}

void RunMirror::open() {
  const Holdings holdings = run_.holdings();
  const std::int64_t step = latest_step(holdings);
  const std::string folder = link_->run->folder();
  try {
    survey_ = survey_within(step < 0 ? timeout_ : std::min(timeout_, kTimeToAnswer));
  } catch (const MirrorError& error) {
    if (step < 0) {
      throw MirrorError(fmt::format(
          "{}. It may hold the run, and {} has no checkpoint, so nothing is started; try again",
          error.what(), folder));
    }
    emit(link_->warn, fmt::format("{}; going on from step {} in {}", error.what(), step, folder));
  }

  const std::optional<Identity> own = link_->identity->get();
  std::optional<std::string> run = own ? std::optional(own->run) : std::nullopt;
  if (survey_) {
    // An empty folder is any run's.
    if (is_empty(holdings) && survey_->identity) run = survey_->identity->run;
    survey_->require_owner(name(), run);
    if (fetch(step, ReplicaLoss::tolerated)) {
      if (!is_empty(holdings)) fetched_.reset();
      return;
    }
    for (const auto& [place, copy] : survey_->copies) {
      if (step >= 0 || copy.stored.damage.empty()) continue;
      throw DamagedError(fmt::format(
          "every checkpoint in the mirror {} is damaged; bring back a copy, or start anew with "
          "another mirror",
          name()));
    }
  }
  if (!own || own->run != run) link_->identity->set({run.value_or(random_id())});
}

bool RunMirror::fetch(std::int64_t newer_than, ReplicaLoss replica_loss) {
  if (!survey_ || !survey_->has_checkpoints()) return false;
  std::optional<Fetched> fetched;
  try {
    fetched = fetch_run(*link_, *survey_, newer_than, replica_loss);
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    // It is known to be ahead, so to go on without it would lose steps.
    throw MirrorError(
        fmt::format("could not fetch the run from the mirror {}: {}", name(), error.what()));
  }
  for (const auto& [place, copy] : survey_->copies) {
    const bool mattered =
        copy.stored.step() > (fetched ? fetched->latest.step : newer_than) ||
        (fetched && (copy.stored.in_best || copy.stored.step() == fetched->latest.step));
    if (copy.stored.damage.empty() || !mattered) continue;
    emit(link_->warn, fmt::format("{} in the mirror {} is damaged, and is passed over: {}", place,
                                  name(), copy.stored.damage));
  }
  if (!fetched) return false;
  run_.take_in(fetched->latest.better);
  fetched_ = std::move(fetched->companions);
  if (newer_than >= 0) {
    emit(link_->warn,
         fmt::format("{} had only step {}, so step {} was fetched from the mirror {}",
                     link_->run->folder().string(), newer_than, fetched->latest.step, name()));
  }
  return true;
}

bool RunMirror::mend(std::int64_t step, ReplicaLoss replica_loss) {
  if (!survey_) return false;
  const std::vector<Stored> there = resume_order(survey_->whole(false), survey_->whole(true));
  if (there.empty() || there.front().step() <= step) return false;
  std::optional<std::vector<Path>> at_the_start = fetched_;
  const bool is_mended = fetch(step, replica_loss);
  fetched_ = std::move(at_the_start);
  if (is_mended && step < 0) {
    emit(link_->warn, fmt::format("every checkpoint in {} was damaged, so one was fetched from {}",
                                  link_->run->folder().string(), name()));
  }
  return is_mended;
}

void RunMirror::follow(bool is_new_save) {
  std::optional<Holdings> holdings;
  try {
    holdings = run_.holdings();
  } catch (const Error&) {
    return;  // The run folder's trouble shows at the next save.
  }
  if (!follower_) {
    FileTexts damaged;
    for (const auto& [place, copy] : survey_ ? survey_->copies : Survey().copies) {
      if (!copy.stored.damage.empty()) damaged[place] = copy.seal;
    }
    follower_.emplace(link_, std::move(damaged));
    survey_.reset();
    fetched_.reset();
  }
  follower_->follow(std::move(*holdings), is_new_save);
}

std::string RunMirror::lack(const std::string& cause) const {
  return fmt::format(
      "could not save the latest state of {0} to the mirror {1}: {2}. It is safe in {0}, and the "
      "next start with this mirror copies it",
      link_->run->folder().string(), name(), cause);
}

void RunMirror::wait(const std::function<void()>& poll) {
  run_.holdings();  // it throws what `follow` would pass over
  follow();
  const std::string cause =
      follower_.value().await(timeout_, Follower::Patience::until_timeout, poll);
  link_->run->check();
  if (!cause.empty()) throw MirrorError(lack(cause));
}

bool RunMirror::undo_fetch() {
  if (!fetched_) return false;
  // First, so that no companion names a checkpoint that is gone.
  for (const Path& path : *fetched_) remove_file(*link_->run, path);
  fetched_.reset();
  run_.discard_all();
  link_->identity->set({random_id()});
  return true;
}

void RunMirror::discard_all() {
  follower_.reset();
  fetched_.reset();
  survey_.reset();
  const Survey survey = survey_within(timeout_);
  survey.require_owner(name(), link_->identity->get().value_or(Identity()).run);
  const std::unique_ptr<Remote> remote = link_->destination.open();
  // The mirror goes first: were the folder emptied alone, the next start would fetch the old run.
  empty_mirror(*remote, survey);
  run_.discard_all();
  // Copies of the old run's folder on other disks must not pass for the new run.
  const Identity renewed{random_id()};
  if (survey.identity) remote->write({{kIdentityName, renewed.text()}});
  link_->identity->set(renewed);
}

}  // namespace cairnn::ckpt
