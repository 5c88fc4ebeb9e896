// The all-reduce gives each rank one slice of the values. It receives the others' shares of that
// slice, adds them in a fixed order, and sends the sum to all. MPI_Iallreduce would not promise the
// same bits on every rank and in every run, and Open MPI's allocates a buffer at each call.

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <thread>

#include "cairnn/core/collective.h"
#include "cairnn/core/error.h"
#include "world.h"

namespace cairnn::mpi {
namespace {

/// Smaller buckets are sent before a thread could wake to help them.
constexpr std::size_t kBackgroundBytes = std::size_t{256} << 10;
constexpr std::chrono::microseconds kBackgroundInterval{500};

/// One call of start_all_reduce. Its storage serves the same call of the next training step.
struct Bucket {
  std::span<float> values;
  std::vector<float> shares;  ///< the other ranks' values for this rank's slice, end to end
  Transfers transfers;
};

void add_to(float* __restrict sum, const float* __restrict share, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) sum[i] += share[i];
}

class HostCollective final : public Collective {
 public:
  explicit HostCollective(World& world) : world_(world) {}

  ~HostCollective() override {
    const auto lock = world_.lock();
    if (started_ > 0) world_.abandon("an all-reduce between replicas was left unfinished");
  }

  void start_all_reduce(const Tensor& values) override {
    if (values.dtype != DType::f32) throw InputError("start_all_reduce: the values must be f32");
    const auto lock = world_.lock();
    world_.begin_operation();
    if (started_ == buckets_.size()) buckets_.emplace_back();
    Bucket& bucket = buckets_[started_++];
    bucket.values = {values.as(), static_cast<std::size_t>(values.elements())};
    exchange_shares(bucket);
    if (!advance() && values.bytes() >= kBackgroundBytes) {
      helping_ = true;
      wake_.notify_one();
    }
  }

  void finish_all_reduces() override {
    const auto lock = world_.lock();
    helping_ = false;
    while (!advance()) world_.wait(buckets_[summed_ < started_ ? summed_ : finished_].transfers);
    started_ = summed_ = finished_ = 0;
  }

  void broadcast(void* data, std::size_t bytes) override {
    const auto lock = world_.lock();
    world_.broadcast_bytes(data, bytes);
  }

  void gather(const void* mine, void* all, std::span<const std::size_t> sizes) override {
    if (std::ssize(sizes) != world_.size())
      throw InputError("gather: give one size for each replica");
    const auto lock = world_.lock();
    world_.begin_operation();
    if (world_.rank() != 0) {
      world_.send(gathering_, mine, sizes[world_.rank()], 0, Tag::gather);
    } else {
      if (sizes[0] > 0) std::memmove(all, mine, sizes[0]);
      char* next = static_cast<char*>(all) + sizes[0];
      for (int peer = 1; peer < world_.size(); next += sizes[peer++]) {
        world_.receive(gathering_, next, sizes[peer], peer, Tag::gather);
      }
    }
    world_.wait(gathering_);
  }

 private:
  std::span<float> slice(const Bucket& bucket, int rank) const {
    const auto start = [&](int of) { return bucket.values.size() * of / world_.size(); };
    return bucket.values.subspan(start(rank), start(rank + 1) - start(rank));
  }

  /// Each rank begins with its next neighbour, so that they do not all send to the same one.
  int neighbour(int distance) const { return (world_.rank() + distance) % world_.size(); }

  void exchange_shares(Bucket& bucket) {
    const auto mine = slice(bucket, world_.rank());
    bucket.shares.resize(std::max(bucket.shares.size(), mine.size() * (world_.size() - 1)));
    for (int distance = 1; distance < world_.size(); ++distance) {
      const int peer = neighbour(distance);
      const auto theirs = slice(bucket, peer);
      world_.receive(bucket.transfers, bucket.shares.data() + (distance - 1) * mine.size(),
                     mine.size_bytes(), peer, Tag::share);
      world_.send(bucket.transfers, theirs.data(), theirs.size_bytes(), peer, Tag::share);
    }
  }

  void exchange_sums(Bucket& bucket) {
    const auto mine = slice(bucket, world_.rank());
    for (int distance = 1; distance < world_.size(); ++distance) {
      add_to(mine.data(), bucket.shares.data() + (distance - 1) * mine.size(), mine.size());
    }
    for (int distance = 1; distance < world_.size(); ++distance) {
      const int peer = neighbour(distance);
      const auto theirs = slice(bucket, peer);
      world_.receive(bucket.transfers, theirs.data(), theirs.size_bytes(), peer, Tag::sum);
      world_.send(bucket.transfers, mine.data(), mine.size_bytes(), peer, Tag::sum);
    }
  }

  /// Does what can be done without waiting, and says whether all buckets are complete. Buckets go
  /// through each stage in order, which is what pairs the messages up.
  bool advance() {
    while (summed_ < started_ && world_.poll(buckets_[summed_].transfers)) {
      exchange_sums(buckets_[summed_++]);
    }
    while (finished_ < summed_ && world_.poll(buckets_[finished_].transfers)) ++finished_;
    return finished_ == started_;
  }

  /// MPI moves data only while it is being called, so this calls it during the backward pass.
  void help(const std::stop_token& stop) {
    auto lock = world_.lock();
    while (wake_.wait(lock, stop, [this] { return helping_; })) {
      try {
        helping_ = !advance();
      } catch (const std::exception& error) {
        world_.abandon(error.what());  // The next call by the owner throws it.
        helping_ = false;
      }
      if (helping_) wake_.wait_for(lock, kBackgroundInterval);
    }
  }

  World& world_;
  // The world's lock guards all of these.
  std::deque<Bucket> buckets_;
  std::size_t started_ = 0;
  std::size_t summed_ = 0;
  std::size_t finished_ = 0;
  Transfers gathering_;
  bool helping_ = false;
  std::condition_variable_any wake_;
  std::jthread helper_{[this](const std::stop_token& stop) { help(stop); }};
};

}  // namespace

std::unique_ptr<Collective> World::make_host_collective() {
  return std::make_unique<HostCollective>(*this);
}

}  // namespace cairnn::mpi
