// Collectives between GPUs. NCCL's kernels wait on the GPU for the other replicas, so a dead one
// would hang this one's streams for ever.
//
// Invariant: every wait of the host polls the communicator under the deadline, and a failure aborts
// it, which releases those kernels, before anything is thrown.

#include "replicas/nccl_collective.h"

#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <future>
#include <mutex>
#include <thread>

#include "cairnn/core/phrase.h"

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

/// A non-blocking NCCL communicator, so that no call outlasts the deadline. After any failure it
/// is aborted, which releases the GPU's work, and every later call throws ReplicaError.
class Communicator {
 public:
  /// All replicas make one together, each with its GPU current.
  explicit Communicator(Control& control) : deadline_seconds_(control.deadline_seconds()) {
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

  ~Communicator() {
    try {
      call(ncclCommFinalize);
      free_within(deadline_seconds_, ncclCommDestroy, handle_);
    } catch (const ReplicaError&) {
      // It has been aborted, which frees it too.
    }
  }

  /// Makes a call, and returns once NCCL has put it on its stream.
  void call(const std::function<ncclResult_t(ncclComm_t)>& function) {
    // NCCL is not thread-safe, so a waiting thread stays out until the call is through.
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) throw ReplicaError(failure_);
    const ncclResult_t result = function(handle_);
    check_result(result);
    if (result == ncclSuccess) return;
    poll_until(Urgency::high, [this](Seconds waited) { return check_state(waited); });
  }

  /// A PeerMonitor, which any thread may call.
  void check_wait(Seconds waited) {
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) throw ReplicaError(failure_);
    check_state(waited);
  }

  /// Gives up on whatever is still queued.
  void abort(const std::string& cause) {
    const std::lock_guard lock(mutex_);
    if (failure_.empty()) abort_locked(cause);
  }

 private:
  /// Returns whether NCCL is done with the last call.
  bool check_state(Seconds waited) {
    ncclResult_t state = ncclSuccess;
    check_result(ncclCommGetAsyncError(handle_, &state));
    check_result(state);
    if (waited.count() > deadline_seconds_) {
      abort_locked(
          fmt::format("another replica has not answered over NCCL for {:g} s: it is dead, stopped "
                      "or cut off. Run the same command again to resume",
                      deadline_seconds_));
      throw ReplicaError(failure_);
    }
    return state == ncclSuccess;
  }

  void check_result(ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress) return;
    std::string cause = std::string("NCCL failed: ") + ncclGetErrorString(result);
    const std::string detail = ncclGetLastError(handle_);
    if (!detail.empty()) cause += " (" + detail + ")";
    abort_locked(cause + ". Run the same command again to resume; NCCL_DEBUG=WARN shows more");
    throw ReplicaError(failure_);
  }

  void abort_locked(const std::string& cause) {
    failure_ = cause;
    // An abort releases the GPU's work first, and that is all that the way out needs.
    constexpr double kAbortSeconds = 3;
    if (handle_ != nullptr)
      free_within(std::min(deadline_seconds_, kAbortSeconds), ncclCommAbort, handle_);
    handle_ = nullptr;
  }

  double deadline_seconds_;
  std::mutex mutex_;
  ncclComm_t handle_ = nullptr;
  std::string failure_;
};

// By UUID, since a scheduler may show every replica its own GPU under the number 0.
void refuse_shared_gpu(const Gpu& gpu, Control& control) {
  const cudaUUID_t& uuid = gpu.properties().uuid;
  const auto ids = control.all_gather({uuid.bytes, sizeof(uuid.bytes)});
  for (int rank = 0; rank < std::ssize(ids); ++rank) {
    const auto owner = std::ranges::find(ids, ids[rank]) - ids.begin();
    if (owner == rank) continue;
    throw InputError(
        phrase("replicas {} and {} are on the same GPU, which NCCL does not allow. Start at most "
               "one replica for each GPU of a host, with `device` cuda and no number",
               owner, rank));
  }
}

/// All calls run on one stream of their own, so that they overlap what is left of the backward
/// pass and every replica runs them in one order.
class NcclCollective final : public Collective {
 public:
  NcclCollective(Gpu& gpu, CudaStream& compute, Control& control)
      : gpu_(gpu), compute_(compute), rank_(control.rank()), communicator_(control) {
    gpu_.set_monitor([this](Seconds waited) { communicator_.check_wait(waited); });
    watchdog_ = std::jthread([this](const std::stop_token& stop) { run_watchdog(stop); });
  }

  ~NcclCollective() override {
    // After an error the others may never make the calls that this replica has queued, nor join
    // it in an orderly end.
    constexpr const char* kLeft = "this replica left in the middle of an exchange";
    const bool failing = std::uncaught_exceptions() > 0;
    if (failing && !stream_.is_idle()) communicator_.abort(kLeft);
    gpu_.wait_for_streams();
    watchdog_.request_stop();
    watchdog_.join();
    gpu_.set_monitor(nullptr);
    if (failing) communicator_.abort(kLeft);
  }

  void start_all_reduce(const Tensor& values) override {
    start([&](ncclComm_t comm) {
      return ncclAllReduce(values.data, values.data, values.elements(), ncclFloat32, ncclSum, comm,
                           stream_.handle());
    });
  }

  void finish_all_reduces() override { compute_.follow(stream_); }

  void broadcast(void* data, std::size_t bytes) override {
    start([&](ncclComm_t comm) {
      return ncclBroadcast(data, data, bytes, ncclUint8, 0, comm, stream_.handle());
    });
    compute_.follow(stream_);
  }

  void gather(const void* mine, void* all, std::span<const std::size_t> sizes) override {
    if (rank_ == 0) {
      if (mine != all) compute_.copy(all, mine, sizes[0]);
      start(
          [&](ncclComm_t comm) { return receive_all(comm, static_cast<std::byte*>(all), sizes); });
    } else if (sizes[rank_] > 0) {
      start([&](ncclComm_t comm) {
        return ncclSend(mine, sizes[rank_], ncclUint8, 0, comm, stream_.handle());
      });
    }
    compute_.follow(stream_);
  }

 private:
  // When the GPU's queue is full behind a stuck exchange, a launch blocks in the driver, where
  // the driving thread cannot see the deadline. So another thread also waits, now and then.
  void run_watchdog(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    try {
      for (;;) {
        check(cudaEventRecord(probe_.handle(), stream_.handle()), "recording an event");
        stopped.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
        if (stop.stop_requested()) return;
        probe_.synchronize();
      }
    } catch (const Error&) {
      // The failure lasts, so the driving thread meets it too, and reports it.
    }
  }

  void start(const auto& call) {
    stream_.follow(compute_);
    communicator_.call(std::cref(call));
  }

  ncclResult_t receive_all(ncclComm_t comm, std::byte* all, std::span<const std::size_t> sizes) {
    cudaStream_t stream = stream_.handle();
    ncclResult_t result = ncclGroupStart();
    if (result != ncclSuccess) return result;
    for (std::size_t peer = 1; peer < sizes.size() && result == ncclSuccess; ++peer) {
      all += sizes[peer - 1];
      if (sizes[peer] == 0) continue;
      result = ncclRecv(all, sizes[peer], ncclUint8, static_cast<int>(peer), comm, stream);
      if (result == ncclInProgress) result = ncclSuccess;
    }
    const ncclResult_t ended = ncclGroupEnd();
    return result == ncclSuccess ? ended : result;
  }

  Gpu& gpu_;
  CudaStream& compute_;
  int rank_;
  CudaStream stream_{gpu_, CudaStream::Priority::high};
  CudaEvent probe_{gpu_};
  Communicator communicator_;
  std::jthread watchdog_;
};

}  // namespace

std::unique_ptr<Collective> make_nccl_collective(Gpu& gpu, CudaStream& compute, Control& control) {
  refuse_shared_gpu(gpu, control);
  return std::make_unique<NcclCollective>(gpu, compute, control);
}

}  // namespace cairnn::cuda
