#include <cstdio>
#include <cstdlib>

#include "cairnn/core/collective.h"
#include "host_collective.h"
#include "plugin.h"
#include "world.h"

namespace cairnn::mpi {
namespace {

class MpiControl final : public Control {
 public:
  explicit MpiControl(double deadline_seconds) : world_(deadline_seconds) {}

  int rank() const override { return world_.rank(); }
  int size() const override { return world_.size(); }
  int local_rank() const override { return world_.local_rank(); }
  int local_size() const override { return world_.local_size(); }
  double deadline_seconds() const override { return world_.deadline_seconds(); }

  void broadcast(std::string& bytes) override {
    const auto lock = world_.lock();
    std::uint64_t length = bytes.size();
    world_.broadcast(&length, sizeof length);
    bytes.resize(length);
    world_.broadcast(bytes.data(), length);
  }

  std::vector<std::string> all_gather(std::string_view mine) override {
    const auto lock = world_.lock();
    std::vector<std::string> all;
    for (const std::uint64_t length : world_.all_gather(mine.size()))
      all.emplace_back(length, '\0');
    all[rank()] = mine;

    world_.begin_operation();
    Transfers transfers;
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      world_.receive(transfers, all[peer].data(), all[peer].size(), peer, Tag::gather);
      world_.send(transfers, mine.data(), mine.size(), peer, Tag::gather);
    }
    world_.wait(transfers);
    return all;
  }

  std::unique_ptr<Collective> make_host_collective() override {
    return mpi::make_host_collective(world_);
  }

  [[noreturn]] void abort(int exit_code) override {
    std::fflush(nullptr);
    const auto lock = world_.lock();
    MPI_Abort(MPI_COMM_WORLD, exit_code);
    std::_Exit(exit_code);
  }

 private:
  World world_;
};

std::unique_ptr<Control> join(double deadline_seconds) {
  return std::make_unique<MpiControl>(deadline_seconds);
}

}  // namespace
}  // namespace cairnn::mpi

const cairnn::MpiPlugin* cairnn_mpi_plugin() {
  static const cairnn::MpiPlugin plugin{.join = cairnn::mpi::join};
  return &plugin;
}
