#pragma once

#include <nccl.h>

#include <functional>
#include <mutex>
#include <string>

#include "cairnn/core/replicas.h"
#include "runtime/gpu.h"

namespace cairnn::cuda {

/// A non-blocking NCCL communicator, so that no call outlasts the deadline. After any failure it
/// is aborted, which releases the GPU's work, and every later call throws ReplicaError.
class Communicator final : public Watch {
 public:
  /// All replicas make one together, each with its GPU current.
  explicit Communicator(Control& control);
  ~Communicator() override;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  /// Makes a call, and returns once NCCL has put it on its stream.
  void call(const std::function<ncclResult_t(ncclComm_t)>& function);
  /// Any thread may call it.
  void check_wait(double seconds) override;
  /// Gives up on whatever is still queued.
  void abort(const std::string& cause);

 private:
  /// Returns whether NCCL is done with the last call.
  bool check_state(double seconds_waited);
  void check_result(ncclResult_t result);
  void abort_locked(const std::string& cause);

  double deadline_seconds_;
  std::mutex mutex_;
  ncclComm_t handle_ = nullptr;
  std::string failure_;
};

}  // namespace cairnn::cuda
