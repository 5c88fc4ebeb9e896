#pragma once

// Memory for calls that own none. Fresh pages cost a fault and a clearing each, which can take as
// long as a pass over them, so freed ones are kept. Free ranges are split and joined, so one large
// call's pages serve many small ones.
//
// Invariant: a pool maps at most a quarter more than was lately in use at once, and kSpareBytes.

#include <chrono>
#include <map>
#include <mutex>
#include <span>

#include "base/buffer.h"

namespace cairnn::cpu {

/// Any threads may use it at once. It must outlive its memory.
class Pool final : public Allocator {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t kSpareBytes = 4 * kHugePage;

  /// A peak counts for one or two periods.
  explicit Pool(Clock::duration period = std::chrono::seconds(10)) : period_(period) {}
  ~Pool() override { trim(0); }

  /// The process's. It is never destroyed, and stays usable in the child of a fork.
  static Pool& shared();

  Memory allocate(std::size_t bytes) override;
  /// For a pool that no other thread is using.
  std::size_t mapped_bytes() const { return mapped_; }

 private:
  /// Adds a free range.
  void join(std::byte* data, std::size_t bytes);
  /// Unmaps free ranges, shortest first, until at most that much is mapped or none is left.
  void trim(std::size_t most_mapped);
  std::size_t allowance() const;

  std::mutex mutex_;
  std::map<std::byte*, std::size_t> free_;
  std::size_t mapped_ = 0, in_use_ = 0, peak_ = 0, peak_before_ = 0;
  Clock::duration period_;
  Clock::time_point period_end_;
};

/// Hands out consecutive parts of a block, and takes nothing back. What does not fit comes from
/// `overflow`; without that, it is null, and only counted.
class Arena final : public Allocator {
 public:
  explicit Arena(std::span<std::byte> block = {}, Allocator* overflow = nullptr)
      : left_(block), overflow_(overflow) {}

  Memory allocate(std::size_t bytes) override;
  std::size_t bytes_asked() const { return asked_; }

 private:
  std::span<std::byte> left_;
  Allocator* overflow_;
  std::size_t asked_ = 0;
};

}  // namespace cairnn::cpu
