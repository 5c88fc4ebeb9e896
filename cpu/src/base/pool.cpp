#include "base/pool.h"

#include <pthread.h>

#include <utility>

namespace cairnn::cpu {
namespace {

/// A whole number of pages on any processor. The heap serves what is smaller well enough.
constexpr std::size_t kGrain = 64 * 1024;
/// Beyond any memory, and far from an overflow.
constexpr std::size_t kMostBytes = std::size_t{1} << 56;

std::size_t whole(std::size_t bytes, std::size_t grain) {
  if (bytes > kMostBytes) throw_out_of_memory(bytes);
  return (bytes + grain - 1) / grain * grain;
}

}  // namespace

Pool& Pool::shared() {
  static Pool* const pool = [] {
    const auto unlock = [] { shared().mutex_.unlock(); };
    // Free pages that a child shared would have to be copied before their next use.
    const auto prepare = [] {
      shared().mutex_.lock();
      shared().trim(0);
    };
    pthread_atfork(prepare, unlock, unlock);
    return new Pool;
  }();
  return *pool;
}

Allocator& heap() {
  class Heap final : public Allocator {
    Memory allocate(std::size_t bytes) override {
#if defined(__SANITIZE_ADDRESS__)
      const bool shares_pages = false;  // it watches the ends of the C library's blocks only
#else
      const bool shares_pages = bytes >= 2 * kGrain && bytes < kHugePage;
#endif
      return shares_pages ? Pool::shared().allocate(bytes) : Allocator::allocate(bytes);
    }
  };
  static Heap instance;
  return instance;
}

std::size_t Pool::allowance() const {
  const std::size_t peak = std::max(peak_, peak_before_);
  return peak + peak / 4 + kSpareBytes;
}

Memory Pool::allocate(std::size_t bytes) {
  if (bytes < kGrain) return Allocator::allocate(bytes);
  bytes = whole(bytes, kGrain);
  const std::lock_guard lock(mutex_);
  if (const Clock::time_point now = Clock::now(); now >= period_end_) {
    peak_before_ = now < period_end_ + period_ ? peak_ : 0;
    peak_ = in_use_;
    period_end_ = now + period_;
    trim(allowance());
  }

  auto best = free_.end();
  for (auto each = free_.begin(); each != free_.end(); ++each) {
    if (each->second >= bytes && (best == free_.end() || each->second < best->second)) best = each;
  }
  const std::size_t peak_so_far = std::exchange(peak_, std::max(peak_, in_use_ + bytes));
  if (best == free_.end()) {
    const std::size_t size = whole(bytes, kHugePage);
    trim(allowance() - size);
    void* fresh = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh == MAP_FAILED) {
      peak_ = peak_so_far;
      throw_out_of_memory(bytes);
    }
    madvise(fresh, size, MADV_HUGEPAGE);
    mapped_ += size;
    best = free_.emplace(static_cast<std::byte*>(fresh), size).first;
  }
  const auto [data, size] = *best;
  free_.erase(best);
  if (size > bytes) join(data + bytes, size - bytes);
  in_use_ += bytes;
  return {data, [this, bytes](std::byte* owned) {
            const std::lock_guard returning(mutex_);
            in_use_ -= bytes;
            join(owned, bytes);
          }};
}

void Pool::join(std::byte* data, std::size_t bytes) {
  auto next = free_.lower_bound(data);
  if (next != free_.end() && data + bytes == next->first) {
    bytes += next->second;
    next = free_.erase(next);
  }
  if (next != free_.begin() && std::prev(next)->first + std::prev(next)->second == data) {
    std::prev(next)->second += bytes;
  } else {
    free_.emplace_hint(next, data, bytes);
  }
}

void Pool::trim(std::size_t most_mapped) {
  while (mapped_ > most_mapped && !free_.empty()) {
    const auto shortest =
        std::ranges::min_element(free_, {}, [](auto each) { return each.second; });
    const std::size_t excess = std::min(shortest->second, whole(mapped_ - most_mapped, kGrain));
    shortest->second -= excess;
    munmap(shortest->first + shortest->second, excess);
    mapped_ -= excess;
    if (shortest->second == 0) free_.erase(shortest);
  }
}

Memory Arena::allocate(std::size_t bytes) {
  bytes = whole(bytes, kLine * sizeof(float));
  asked_ = whole(asked_ + bytes, 1);
  if (bytes > left_.size()) return overflow_ != nullptr ? overflow_->allocate(bytes) : nullptr;
  return {std::exchange(left_, left_.subspan(bytes)).data(), [](std::byte* /*lent*/) {}};
}

}  // namespace cairnn::cpu
