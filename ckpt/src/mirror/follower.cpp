// When the mirror is updated. The run's threads only leave the latest lists here, so a mirror that
// is slow or absent skips what came in between, and holds nobody up.
//
// Invariant: the lock is never held during a call to the mirror, or a warning.

#include "mirror/follower.h"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "mirror/uploader.h"

namespace cairnn::ckpt {
namespace {

using SteadyClock = std::chrono::steady_clock;

constexpr Duration kFirstPause{0.5};
constexpr Duration kLongestPause{30};
constexpr Duration kLongestPauseWhileAwaited{2};
constexpr Duration kBetweenWarnings{600};
/// A mirror is called slow once it has lacked this many saves for this long.
constexpr int kSlowSaves = 3;
constexpr Duration kSlowTime{5};
/// For so long, a program that waits also lets older checkpoints start on their way.
constexpr Duration kFillInWhileAwaited{5};
/// A longer wait is announced.
constexpr Duration kQuietWait{15};

}  // namespace

struct Follower::Shared {
  void run(const std::stop_token& stop, FileTexts damaged);
  /// Returns why it failed; empty if it did not, or if newer lists are on their way.
  std::string update(Uploader& uploader, std::uint64_t round);
  bool may_fill_in(std::uint64_t round);

  std::shared_ptr<const MirrorLink> link;

  std::mutex mutex;
  std::condition_variable_any changed;
  std::shared_ptr<const Holdings> holdings;
  /// Each change of the lists, and each wait, is a new round.
  std::uint64_t latest_round = 0, awaited_round = 0, secured_round = 0, ended_round = 0;
  SteadyClock::time_point awaited_since;
  std::string failure;
  bool failure_is_final = false;
  std::uint64_t saves = 0, secured_saves = 0;
  SteadyClock::time_point behind_since;
  bool was_called_slow = false;
};

bool Follower::Shared::may_fill_in(std::uint64_t round) {
  const std::lock_guard lock(mutex);
  return round == latest_round &&
         (round != awaited_round || SteadyClock::now() - awaited_since < kFillInWhileAwaited);
}

std::string Follower::Shared::update(Uploader& uploader, std::uint64_t round) {
  std::unique_lock lock(mutex);
  const std::uint64_t saves_before = saves;
  if (round == awaited_round) uploader.forget();
  lock.unlock();
  std::string cause;
  bool is_final = false;
  try {
    const bool is_secured = uploader.secure();
    lock.lock();
    if (is_secured) {
      secured_round = round;
      secured_saves = saves_before;
    } else if (round == awaited_round) {
      cause = "a checkpoint was taken out of the run folder before it was copied";
      is_final = true;
    }
    lock.unlock();
    while (is_secured && may_fill_in(round) && uploader.fill_in()) {
    }
  } catch (const std::exception& error) {
    uploader.forget();
    cause = error.what();
    is_final = dynamic_cast<const InputError*>(&error) != nullptr ||
               dynamic_cast<const DamagedError*>(&error) != nullptr || link->run->lost();
  }
  lock.lock();
  failure = cause;
  failure_is_final = is_final;
  ended_round = round;
  changed.notify_all();
  return cause;
}

void Follower::Shared::run(const std::stop_token& stop, FileTexts damaged) {
  const auto lists = [this] {
    const std::lock_guard lock(mutex);
    return holdings;
  };
  Uploader uploader(link, lists, std::move(damaged), stop);
  const std::string& name = link->destination.name();
  Duration pause = kFirstPause;
  std::optional<SteadyClock::time_point> warned_at;
  std::unique_lock lock(mutex);
  while (changed.wait(lock, stop, [&] {
    return ended_round != latest_round || !failure.empty();
  }) && !stop.stop_requested()) {
    const std::uint64_t round = latest_round;
    lock.unlock();
    const std::string cause = update(uploader, round);
    if (stop.stop_requested() || link->run->lost()) return;
    if (cause.empty()) {
      pause = kFirstPause;
      if (std::exchange(warned_at, {})) emit(link->warn, "the mirror " + name + " works again");
    } else if (!warned_at || SteadyClock::now() - *warned_at > kBetweenWarnings) {
      warned_at = SteadyClock::now();
      // Only this thread writes `failure_is_final`.
      emit(link->warn, fmt::format("could not update the mirror {}{}: {}", name,
                                   failure_is_final ? "" : ", and will keep trying", cause));
    }
    lock.lock();
    if (cause.empty()) continue;
    changed.wait_for(lock, stop,
                     round == awaited_round ? std::min(pause, kLongestPauseWhileAwaited) : pause,
                     [&] { return awaited_round > round; });
    pause = std::min(2 * pause, kLongestPause);
  }
}

Follower::Follower(std::shared_ptr<const MirrorLink> link, FileTexts damaged)
    : shared_([&] {
        auto shared = std::make_shared<Shared>();
        shared->link = std::move(link);
        return shared;
      }()),
      thread_([shared = shared_, damaged = std::move(damaged)](const std::stop_token& stop) {
        shared->run(stop, damaged);
      }) {}

void Follower::follow(Holdings holdings, bool is_new_save) {
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  shared.holdings = std::make_shared<const Holdings>(std::move(holdings));
  ++shared.latest_round;
  shared.changed.notify_all();
  if (!is_new_save) return;
  if (shared.saves++ == shared.secured_saves) shared.behind_since = SteadyClock::now();
  const bool is_slow = shared.failure.empty() && shared.saves - shared.secured_saves > kSlowSaves &&
                       SteadyClock::now() - shared.behind_since > kSlowTime;
  if (!is_slow || std::exchange(shared.was_called_slow, true)) return;
  lock.unlock();
  emit(shared.link->warn,
       fmt::format("the mirror {} is slower than the saves, so it skips to the newest each time",
                   shared.link->destination.name()));
}

std::string Follower::await(Duration timeout, Patience patience,
                            const std::function<void()>& poll) {
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  const std::uint64_t round = shared.awaited_round = ++shared.latest_round;
  const SteadyClock::time_point start = shared.awaited_since = SteadyClock::now();
  shared.changed.notify_all();
  const auto is_over = [&] {
    return shared.ended_round == round &&
           (shared.secured_round == round || shared.failure_is_final ||
            patience == Patience::one_try);
  };
  for (bool is_announced = false; !shared.changed.wait_for(lock, kBetweenPolls, is_over);) {
    const Duration waited = SteadyClock::now() - start;
    if (waited > timeout) break;
    lock.unlock();
    if (poll) poll();
    if (waited > kQuietWait && !std::exchange(is_announced, true)) {
      emit(shared.link->warn, fmt::format("waiting up to {} seconds for the mirror {}",
                                          timeout.count(), shared.link->destination.name()));
    }
    lock.lock();
  }
  if (shared.secured_round == round) return {};
  return shared.failure.empty() ? fmt::format("the copy took over {} seconds", timeout.count())
                                : shared.failure;
}

bool Follower::was_awaited() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->awaited_round == shared_->latest_round;
}

}  // namespace cairnn::ckpt
