#include "replicas/nccl_collective.h"

#include <chrono>
#include <condition_variable>
#include <exception>
#include <map>
#include <thread>

#include "cairnn/core/error.h"
#include "cairnn/core/phrase.h"
#include "replicas/communicator.h"

namespace cairnn::cuda {
namespace {

// By UUID, since a scheduler may show every replica its own GPU under the number 0.
void refuse_shared_gpu(const Gpu& gpu, Control& control) {
  const cudaUUID_t& uuid = gpu.properties().uuid;
  std::map<std::string, int> owners;
  int rank = 0;
  for (const std::string& id : control.all_gather({uuid.bytes, sizeof(uuid.bytes)})) {
    const auto [owner, is_first] = owners.emplace(id, rank);
    if (!is_first) {
      throw InputError(
          phrase("replicas {} and {} are on the same GPU, which NCCL does not allow. Start at most "
                 "one replica for each GPU of a host, with `device` cuda and no number",
                 owner->second, rank));
    }
    ++rank;
  }
}

/// All calls run on one stream of their own, so that they overlap what is left of the backward
/// pass and every replica runs them in one order.
class NcclCollective final : public Collective {
 public:
  NcclCollective(Gpu& gpu, CudaStream& compute, Control& control)
      : gpu_(gpu),
        compute_(compute),
        rank_(control.rank()),
        stream_(gpu, CudaStream::Priority::high),
        probe_(gpu),
        communicator_(control) {
    gpu_.set_watch(&communicator_);
    watchdog_ = std::jthread([this](const std::stop_token& stop) { keep_watch(stop); });
  }

  ~NcclCollective() override {
    // After an error the others may never make the calls that this replica has queued, nor join
    // it in an orderly end.
    constexpr const char* kLeft = "this replica left in the middle of an exchange";
    const bool failing = std::uncaught_exceptions() > 0;
    if (failing && !stream_.is_idle()) communicator_.abort(kLeft);
    gpu_.settle();
    watchdog_.request_stop();
    watchdog_.join();
    gpu_.set_watch(nullptr);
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
  void keep_watch(const std::stop_token& stop) {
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

  template <class Call>
  void start(const Call& call) {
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
  CudaStream stream_;
  CudaEvent probe_;
  Communicator communicator_;
  std::jthread watchdog_;
};

}  // namespace

std::unique_ptr<Collective> make_nccl_collective(Gpu& gpu, CudaStream& compute, Control& control) {
  refuse_shared_gpu(gpu, control);
  return std::make_unique<NcclCollective>(gpu, compute, control);
}

}  // namespace cairnn::cuda
