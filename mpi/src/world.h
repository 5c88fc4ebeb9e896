#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "cairnn/core/replicas.h"
#include "watchdog.h"

namespace cairnn::mpi {

/// Messages of one tag between two ranks arrive in the order of sending.
enum class Tag { gather, share, sum, farewell };

/// Requests in flight. It keeps its storage, so a warm training step allocates nothing.
struct Transfers {
  std::vector<MPI_Request> requests;
  std::vector<int> peers;  ///< for each request; -1 where MPI chooses them
  std::size_t done = 0;    ///< the requests before this one are complete
};

/// MPI from its start to its end, with every wait under the deadline. After a failure it never
/// calls MPI again, since requests may then refer to memory that has been freed.
///
/// Control's calls take lock(). Hold it for any other call that talks to MPI.
class World final : public Control {
 public:
  explicit World(double deadline_seconds);
  /// Tells the others, and ends MPI if all arrive having done the same operations. Rank 0 is
  /// waited for without a deadline, so that it may finish the run alone.
  ~World() override;

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int local_rank() const override { return local_rank_; }
  int local_size() const override { return local_size_; }
  double deadline_seconds() const override { return deadline_seconds_; }

  void broadcast(std::string& bytes) override;
  std::vector<std::string> all_gather(std::string_view mine) override;
  std::unique_ptr<Collective> make_host_collective() override;
  [[noreturn]] void abort(int exit_code) override;

  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  /// Counts an operation that all ranks do, which shows when one has left without doing it.
  void begin_operation();
  /// Both start a transfer of any size, which wait or poll completes.
  void send(Transfers& transfers, const void* data, std::size_t bytes, int to, Tag tag);
  void receive(Transfers& transfers, void* data, std::size_t bytes, int from, Tag tag);
  /// Lets MPI work, and says whether all are complete, which empties `transfers`.
  bool poll(Transfers& transfers);
  /// Throws ReplicaError if a rank has left, or nothing completes for as long as the deadline.
  void wait(Transfers& transfers);

  /// A whole operation, which returns when complete.
  void broadcast_bytes(void* data, std::size_t bytes);

  /// For when transfers must be left incomplete. Every later call throws.
  void abandon(const std::string& reason);

 private:
  static constexpr std::int64_t kPresent = -1;
  static constexpr std::int64_t kFailed = -2;

  template <class Function, class... Arguments>
  int watched(Function function, Arguments... arguments) {
    return watchdog_.call(transfer_limit_, function, arguments...);
  }
  void check(int result, const char* call);
  void require_working() const;
  [[noreturn]] void fail(const std::string& reason);
  void say_farewell(std::int64_t operations);
  bool farewells_sent();
  void collect_farewells();
  void fail_if_any_left();
  bool all_leave_together();

  double deadline_seconds_;
  Watchdog::Limit start_limit_;
  Watchdog::Limit transfer_limit_;
  Watchdog::Limit end_limit_;
  Watchdog watchdog_;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  std::mutex mutex_;
  std::string failure_;
  std::int64_t operations_ = 0;
  /// For each rank, the operations that it had done on leaving, or kPresent or kFailed.
  std::vector<std::int64_t> farewells_;
  std::vector<MPI_Request> farewell_sends_;
};

}  // namespace cairnn::mpi
