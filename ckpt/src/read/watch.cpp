#include "cairnn/ckpt/watch.h"

#include <algorithm>
#include <thread>

#include "files/io.h"

namespace cairnn::ckpt {
namespace {

Seconds time_on(const Clock& clock) {
  return clock.now ? clock.now() : std::chrono::steady_clock::now().time_since_epoch();
}

void sleep_on(const Clock& clock, Seconds time) {
  if (time <= Seconds(0)) return;
  if (clock.sleep) {
    clock.sleep(time);
  } else {
    std::this_thread::sleep_for(time);
  }
}

}  // namespace

std::optional<Path> wait_for_new_checkpoint(const Path& folder, const std::optional<Path>& last,
                                            std::optional<Seconds> timeout, Seconds poll,
                                            const Clock& clock) {
  if (!(poll > Seconds(0))) throw InputError("the polling interval must be positive");
  const Seconds start = time_on(clock);
  for (;;) {
    auto latest = latest_checkpoint(folder);
    // A hidden one only stands in while a checkpoint of the same step replaces it.
    if (latest && latest != last && latest->extension() != kReplacedSuffix) return latest;
    const Seconds left = timeout ? *timeout - (time_on(clock) - start) : poll;
    if (!(left > Seconds(0))) return std::nullopt;
    sleep_on(clock, std::min(poll, left));
  }
}

CheckpointIterator::CheckpointIterator(Path folder, Options options)
    : folder_(std::move(folder)), options_(std::move(options)) {}

std::optional<Path> CheckpointIterator::next() {
  const Clock& clock = options_.clock;
  if (last_) sleep_on(clock, last_time_ + options_.min_interval - time_on(clock));
  for (;;) {
    auto found = wait_for_new_checkpoint(folder_, last_, options_.timeout, options_.poll, clock);
    if (found) {
      last_ = found;
      last_time_ = time_on(clock);
      return found;
    }
    if (!options_.timeout_fn || options_.timeout_fn()) return std::nullopt;
  }
}

CheckpointIterator checkpoints_iterator(Path folder, Seconds min_interval,
                                        std::optional<Seconds> timeout,
                                        std::function<bool()> timeout_fn) {
  return {std::move(folder), {min_interval, timeout, std::move(timeout_fn)}};
}

}  // namespace cairnn::ckpt
