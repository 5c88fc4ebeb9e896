#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "cairnn/ckpt/file_system.h"

namespace cairnn::ckpt {

using Seconds = std::chrono::duration<double>;

/// The passing of time. Tests supply their own, and a `sleep` that throws ends a wait.
struct Clock {
  std::function<Seconds()> now;        ///< empty for the steady clock
  std::function<void(Seconds)> sleep;  ///< empty to sleep in earnest
};

/// The folder's latest checkpoint, as soon as it is another than `last`. The folder need not exist
/// yet. Returns nothing after `timeout`, and never sleeps past it.
std::optional<Path> wait_for_new_checkpoint(const Path& folder, const std::optional<Path>& last,
                                            std::optional<Seconds> timeout = {},
                                            Seconds poll = Seconds(0.1), const Clock& clock = {});

/// Yields a folder's latest checkpoint, and then each newer one; those that are superseded while
/// the caller is busy are skipped. Use `next`, or a range-based `for`.
class CheckpointIterator {
 public:
  struct Options {
    Seconds min_interval{0};  ///< between two results
    std::optional<Seconds> timeout;
    /// Called after each timeout. The sequence ends if it returns true or is empty.
    std::function<bool()> timeout_fn;
    Seconds poll{0.1};
    Clock clock;
  };

  struct Cursor {
    CheckpointIterator* owner;
    std::optional<Path> current;

    const Path& operator*() const { return *current; }
    void operator++() { current = owner->next(); }
    bool operator!=(std::nullopt_t) const { return current.has_value(); }
  };

  CheckpointIterator(Path folder, Options options);

  /// Nothing at the end.
  std::optional<Path> next();
  Cursor begin() { return {this, next()}; }
  std::nullopt_t end() const { return std::nullopt; }

 private:
  Path folder_;
  Options options_;
  std::optional<Path> last_;
  Seconds last_time_{0};
};

CheckpointIterator checkpoints_iterator(Path folder, Seconds min_interval = Seconds(0),
                                        std::optional<Seconds> timeout = {},
                                        std::function<bool()> timeout_fn = {});

}  // namespace cairnn::ckpt
