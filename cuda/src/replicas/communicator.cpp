#include "replicas/communicator.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <sstream>
#include <thread>

#include "cairnn/core/error.h"

namespace cairnn::cuda {
namespace {

// Even a non-blocking communicator is freed only once the other replicas of its host have let go
// of theirs, which a stopped one never does. So the call gets a thread that can be left behind.
void free_within(double seconds, ncclResult_t (*release)(ncclComm_t), ncclComm_t handle) {
  int gpu = 0;
  cudaGetDevice(&gpu);
  std::packaged_task<void()> task([=] {
    cudaSetDevice(gpu);  // or NCCL could open a context on GPU 0
    release(handle);
  });
  const std::future<void> freed = task.get_future();
  std::thread thread(std::move(task));
  constexpr double kLongest = 1e8;  // an infinite deadline would overflow the clock
  if (freed.wait_for(std::chrono::duration<double>(std::min(seconds, kLongest))) ==
      std::future_status::ready) {
    thread.join();
  } else {
    thread.detach();
  }
}

}  // namespace

Communicator::Communicator(Control& control) : deadline_seconds_(control.deadline_seconds()) {
  ncclUniqueId id{};
  if (control.rank() == 0) check_result(ncclGetUniqueId(&id));
  std::string bytes(id.internal, sizeof(id.internal));
  control.broadcast(bytes);
  std::memcpy(id.internal, bytes.data(), sizeof(id.internal));

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  call([&](ncclComm_t /*none_yet*/) {
    return ncclCommInitRankConfig(&handle_, control.size(), id, control.rank(), &config);
  });
}

Communicator::~Communicator() {
  try {
    call(ncclCommFinalize);
    free_within(deadline_seconds_, ncclCommDestroy, handle_);
  } catch (const ReplicaError&) {
    // It has been aborted, which frees it too.
  }
}

void Communicator::call(const std::function<ncclResult_t(ncclComm_t)>& function) {
  // NCCL is not thread-safe, so a waiting thread stays out until the call is through.
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw ReplicaError(failure_);
  const ncclResult_t result = function(handle_);
  check_result(result);
  if (result == ncclSuccess) return;
  poll_until(Haste::urgent, [this](Seconds waited) { return check_state(waited.count()); });
}

void Communicator::check_wait(double seconds) {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw ReplicaError(failure_);
  check_state(seconds);
}

bool Communicator::check_state(double seconds_waited) {
  ncclResult_t state = ncclSuccess;
  check_result(ncclCommGetAsyncError(handle_, &state));
  check_result(state);
  if (seconds_waited > deadline_seconds_) {
    std::ostringstream cause;
    cause << "another replica has not answered over NCCL for " << deadline_seconds_
          << " s: it is dead, stopped or cut off. Run the same command again to resume";
    abort_locked(cause.str());
    throw ReplicaError(failure_);
  }
  return state == ncclSuccess;
}

void Communicator::check_result(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  std::string cause = std::string("NCCL failed: ") + ncclGetErrorString(result);
  const std::string detail = ncclGetLastError(handle_);
  if (!detail.empty()) cause += " (" + detail + ")";
  abort_locked(cause + ". Run the same command again to resume; NCCL_DEBUG=WARN shows more");
  throw ReplicaError(failure_);
}

void Communicator::abort(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) abort_locked(cause);
}

void Communicator::abort_locked(const std::string& cause) {
  failure_ = cause;
  // An abort releases the GPU's work first, and that is all that the way out needs.
  constexpr double kAbortSeconds = 3;
  if (handle_ != nullptr)
    free_within(std::min(deadline_seconds_, kAbortSeconds), ncclCommAbort, handle_);
  handle_ = nullptr;
}

}  // namespace cairnn::cuda
