#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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

/// The host's channel between replicas. All make the same calls in the same order, from one
/// thread. A call throws ReplicaError when another replica is dead or silent past the deadline.
class Control {
 public:
  virtual ~Control() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// The rank among the replicas of this host, and their number.
  virtual int local_rank() const = 0;
  virtual int local_size() const = 0;
  virtual double deadline_seconds() const = 0;

  /// Replaces `bytes`, of any length, with rank 0's.
  virtual void broadcast(std::string& bytes) = 0;
  /// Every rank's bytes, by rank.
  virtual std::vector<std::string> all_gather(std::string_view mine) = 0;
  /// Collectives over host memory, for CPU replicas.
  virtual std::unique_ptr<Collective> make_host_collective() = 0;
  /// Ends every replica.
  [[noreturn]] virtual void abort(int exit_code) = 0;
};

}  // namespace cairnn
