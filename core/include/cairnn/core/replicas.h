#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace cairnn {

class Collective;  ///< the library's own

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
