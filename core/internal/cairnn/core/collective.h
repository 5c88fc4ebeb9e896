#pragma once

#include <cstddef>
#include <span>

#include "cairnn/core/tensor.h"

namespace cairnn {

/// Exchanges device memory between replicas, in order with the device's compute stream. All
/// replicas make the same calls in the same order, from one thread, and none during a capture.
class Collective {
 public:
  virtual ~Collective() = default;

  /// Starts an in-place f32 sum over the replicas, which follows the work queued so far and
  /// overlaps what is queued next. Every replica gets the same bits.
  virtual void start_all_reduce(const Tensor& values) = 0;
  /// Work queued after this sees the sums of all that were started.
  virtual void finish_all_reduces() = 0;
  /// Replaces the bytes with rank 0's.
  virtual void broadcast(void* data, std::size_t bytes) = 0;
  /// Rank k sends sizes[k] bytes; rank 0 receives them end to end. Others' `all` is unused.
  virtual void gather(const void* mine, void* all, std::span<const std::size_t> sizes) = 0;
};

}  // namespace cairnn
