// Invariant: a run never starts afresh, or from an older step, because of what a mirror failed to
// say, unless a warning tells of it and the run folder has a checkpoint to go on from.

#include "mirror/run_mirror.h"

#include <fmt/core.h>

#include "base/names.h"
#include "base/text.h"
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
    const bool is_taken =
        name == kRecentFolder || name == kBestFolder || name.starts_with("cairnn-mirror.");
    if (is_plain_file_name(name) && !is_taken) continue;
    throw InputError(
        fmt::format("{} cannot name a companion; use one like \"log.txt\"", json_quoted(name)));
  }
  return options;
}

}  // namespace

RunMirror::RunMirror(RunFolder& run, std::shared_ptr<IdentityFile> identity, FileSystem& files,
                     const MirrorOptions& options, Warn warn)
    : run_(run), timeout_(checked_mirror(options).timeout), poll_(options.poll) {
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
  open(options.for_discard);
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
  const bool has_answered = errand.ends_within(time, poll_);
  try {
    if (has_answered) return errand.take();
    throw MirrorError(fmt::format("it gave no answer in {} seconds", time.count()));
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    throw MirrorError(fmt::format("the mirror {} cannot be reached ({})", name(), error.what()));
  }
}

void RunMirror::look_at_mirror(const Holdings& holdings, bool must_answer) {
  try {
    survey_ = survey_within(must_answer ? timeout_ : std::min(timeout_, kTimeToAnswer));
  } catch (const MirrorError& error) {
    if (must_answer) {
      throw MirrorError(fmt::format(
          "{}. It may hold the run, so nothing is started; check its name, or try again later",
          error.what()));
    }
    emit(link_->warn, fmt::format("{}; going on from step {} in {}", error.what(),
                                  holdings.latest_step(), folder()));
  }
}

void RunMirror::open(bool for_discard) {
  const Holdings holdings = run_.holdings();
  const std::int64_t step = holdings.latest_step();
  look_at_mirror(holdings, step < 0 || for_discard);
  std::optional<Identity> own = link_->identity->get();
  // The mark holds only until the folder's first save, whichever manager makes that.
  if (own && !own->unclaimed.empty() && !holdings.is_empty() && !is_unclaimed()) {
    own->unclaimed.clear();
    link_->identity->set(*own);
  }
  std::optional<std::string> run = own ? std::optional(own->run) : std::nullopt;
  if (survey_) {
    // An empty folder is any run's.
    if (holdings.is_empty() && survey_->identity) run = survey_->identity->run;
    survey_->require_owner(name(), run);
    if (for_discard) {
      require_right_to_discard(*survey_);
    } else if (auto fetched = fetch(*survey_, {.first_step = step + 1, .with_companions = true})) {
      if (holdings.is_empty()) {
        arrival_ = std::move(fetched);
      } else {
        emit(link_->warn, fmt::format("{} was behind, so step {} was fetched from the mirror {}",
                                      folder(), fetched->latest.step, name()));
      }
      return;
    } else if (step < 0) {
      refuse_fresh_start();
    }
  }
  if (!own || own->run != run) {
    link_->identity->set({run.value_or(random_id())});
  } else if (survey_ && own->rewind && survey_->latest_step() > step) {
    emit(
        link_->warn,
        fmt::format("step {} in the mirror {} is passed over, since the run was rewound to step {}",
                    survey_->latest_step(), name(), own->rewind->to));
  }
}

void RunMirror::refuse_fresh_start() const {
  const Survey& survey = survey_.value();
  const auto is_damaged = [](const auto& one) { return !one.second.stored.damage.empty(); };
  const bool has_damage = std::ranges::any_of(survey.copies, is_damaged);
  if (!has_damage && (!survey.has_had_checkpoints || survey.has_checkpoints())) return;
  throw DamagedError(
      fmt::format("every checkpoint in the mirror {} is {}; bring back a copy, or start anew with "
                  "another mirror",
                  name(), has_damage ? "damaged" : "lost"));
}

std::optional<Fetched> RunMirror::fetch(Survey& survey, const Wanted& wanted) {
  std::optional<Fetched> fetched;
  try {
    fetched = fetch_run(link_, survey, wanted, poll_);
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    // It is known to have more, so to go on without it would lose steps.
    throw MirrorError(
        fmt::format("could not fetch the run from the mirror {}: {}", name(), error.what()));
  }
  if (fetched) run_.take_in(fetched->latest.better);
  return fetched;
}

bool RunMirror::mend(const std::optional<Reader>& latest, ReplicaLoss replica_loss) {
  if (!survey_) return false;
  const std::int64_t step = latest ? latest->step().value() : -1;
  std::optional<Fetched> fetched;
  if (survey_->latest_step() > step) {
    fetched = fetch(*survey_, {.first_step = step + 1, .replica_loss = replica_loss});
  }
  if (!fetched && latest && survey_->has_all_of(seal_of(*link_->run, latest->path()))) {
    try {
      latest->verify(ReplicaLoss::damages);
    } catch (const DamagedError&) {
      // Without that replica's state, the run would go on with other bits.
      fetched = fetch(*survey_, {step, step, ReplicaLoss::damages});
    }
  }
  if (!fetched) return false;
  emit(link_->warn, fmt::format("{} had damage, so step {} was fetched from the mirror {}",
                                folder(), fetched->latest.step, name()));
  return true;
}

void RunMirror::fetch_up_to(std::int64_t step) {
  const std::int64_t at_hand = run_.holdings().latest_step(step);
  if (at_hand == step) return;
  try {
    Survey survey = survey_within(std::min(timeout_, kTimeToAnswer));
    survey.require_owner(name(), link_->identity->get().value_or(Identity()).run);
    fetch(survey, {.first_step = at_hand + 1, .last_step = step});
  } catch (const Error& error) {
    emit(link_->warn,
         fmt::format("{}; any checkpoint up to step {} that only it has is not fetched",
                     error.what(), step));
  }
}

void RunMirror::follow(News news) {
  has_changed_ = has_changed_ || news != News::none;
  std::optional<Holdings> holdings;
  try {
    holdings = run_.holdings();
  } catch (const Error&) {
    return;  // The run folder's trouble shows at the next save.
  }
  holdings->has_changed = has_changed_;
  if (!follower_) {
    const Survey survey = std::exchange(survey_, {}).value_or(Survey());
    FileTexts damaged;
    for (const auto& [place, copy] : survey.copies) {
      if (!copy.stored.damage.empty()) damaged[place] = copy.seal;
    }
    follower_.emplace(link_, std::move(damaged));
    arrival_.reset();
  }
  follower_->follow(std::move(*holdings), news == News::save);
}

std::string RunMirror::lack(const std::string& cause) const {
  return fmt::format(
      "could not save the latest state of {0} to the mirror {1}: {2}. The folder {0} is unharmed, "
      "and the next start with this mirror tries again",
      folder(), name(), cause);
}

void RunMirror::wait() {
  run_.holdings();  // it throws what `follow` would pass over
  follow();
  const std::string cause =
      follower_.value().await(timeout_, Follower::Patience::until_timeout, poll_);
  link_->run->check();
  if (!cause.empty()) throw MirrorError(lack(cause));
}

bool RunMirror::is_unclaimed() {
  const Holdings holdings = run_.holdings();
  const std::vector<Stored> order = resume_order(holdings.recent, holdings.best);
  const std::string mark = link_->identity->get().value_or(Identity()).unclaimed;
  return !order.empty() && !mark.empty() && mark == seal_of(*link_->run, order.front().path);
}

bool RunMirror::undo_fetch() {
  if (!arrival_) return false;
  // First, so that no companion names a checkpoint that is gone.
  for (const Path& path : arrival_->companions) remove_file(*link_->run, path);
  arrival_.reset();
  run_.discard_all();
  link_->identity->set({random_id()});
  return true;
}

void RunMirror::require_right_to_discard(const Survey& survey) {
  if (!survey.has_checkpoints() || !(run_.holdings().is_empty() || is_unclaimed())) return;
  throw InputError(
      fmt::format("the mirror {} holds a run that has not saved in {}, so it is not discarded. "
                  "Resume that run, "
                  "or give this one a mirror of its own",
                  name(), folder()));
}

void RunMirror::discard_all() {
  follower_.reset();
  const Survey survey = survey_within(timeout_);
  survey.require_owner(name(), link_->identity->get().value_or(Identity()).run);
  require_right_to_discard(survey);
  arrival_.reset();
  survey_.reset();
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
