// MPI has no deadlines, and its end waits for every rank. So transfers are non-blocking and polled,
// and a rank that leaves sends the others a farewell: the number of operations that it has done.
// One that waits in a later operation then knows that the answer will never come.
//
// Even a non-blocking call may never return: Open MPI spins on a shared-memory message that its
// sender has begun to queue. So every call that talks to another rank is under the watchdog.
//
// Invariant: MPI_Finalize is called only when all ranks have left after the same operations.

#include "world.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <thread>

#include "cairnn/core/error.h"
#include "cairnn/core/launcher_notes.h"
#include "plugin.h"

namespace cairnn::mpi {
namespace {

/// MPI counts in an int. Far smaller parts also let a long transfer show that it is moving.
constexpr std::size_t kPartBytes = std::size_t{4} << 20;
/// Starting MPI on many hosts is slow, however short the deadline for a training step is.
constexpr double kLeastStartSeconds = 60;
/// An error should be reported soon, and all that share it arrive within moments.
constexpr double kSecondsWithError = 5;
/// The watchdog cannot name the silent rank, nor let a save finish, so any other rank goes first.
constexpr double kSecondsPastDeadline = 3;

int part_size(std::size_t bytes, std::size_t offset) {
  return static_cast<int>(std::min(kPartBytes, bytes - offset));
}

/// Paces a polling loop. It spins at first, then sleeps for a small share of the time waited, so a
/// short wait loses little and a long one leaves the core free.
class Backoff {
 public:
  double waited() const { return waited_; }
  bool spinning() const { return waited_ < kSpinSeconds; }

  void pause() {
    if (spinning()) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(Seconds(std::min(waited_ / 32, kLongestSleep)));
    }
    // Time in which this process was itself suspended, as by Ctrl-Z, is no other's silence.
    const auto now = Clock::now();
    waited_ += std::min(Seconds(now - last_).count(), kLongestPause);
    last_ = now;
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  static constexpr double kSpinSeconds = 1e-3;
  static constexpr double kLongestSleep = 2e-3;
  static constexpr double kLongestPause = 0.5;

  Clock::time_point last_ = Clock::now();
  double waited_ = 0;
};

std::unique_ptr<Control> join(double deadline_seconds) {
  return std::make_unique<World>(deadline_seconds);
}

/// Open MPI 4 has these components only if it was built for them, and version 5 never has.
bool speaks_slurm_pmi() {
#ifdef OPEN_MPI
  int provided = 0;
  if (MPI_T_init_thread(MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS) return false;
  const auto has = [](const char* component) {
    int index = 0;
    return MPI_T_category_get_index(component, &index) == MPI_SUCCESS;
  };
  // It stays open if the process goes on: version 4 cannot be trusted to start after its end.
  return has("opal_pmix_s1") || has("opal_pmix_s2") || has("opal_pmix_cray");
#else
  return true;
#endif
}

}  // namespace

World::World(double deadline_seconds)
    : deadline_seconds_(deadline_seconds),
      start_limit_{std::max(deadline_seconds, kLeastStartSeconds),
                   fmt::format("not all replicas joined within {} s. Every process that the "
                               "launcher started must run this program, and reach the others",
                               std::max(deadline_seconds, kLeastStartSeconds))},
      transfer_limit_{deadline_seconds + kSecondsPastDeadline,
                      fmt::format("a replica heard nothing from another, in the middle of a "
                                  "message, for {} s, which is the deadline. The same command goes "
                                  "on from the last checkpoint",
                                  deadline_seconds)},
      end_limit_{start_limit_.seconds,
                 "the run has ended, but a replica fell silent while MPI shut down"} {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) throw ReplicaError("MPI has been started before: call join_replicas only once");

  int provided = 0;
  check(watchdog_.call(start_limit_, MPI_Init_thread, nullptr, nullptr, MPI_THREAD_SERIALIZED,
                       &provided),
        "MPI_Init_thread");
  if (provided < MPI_THREAD_SERIALIZED) {
    throw ReplicaError("this MPI was built without thread support. Use one that has it");
  }
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  MPI_Comm host = MPI_COMM_NULL;
  check(watchdog_.call(start_limit_, MPI_Comm_split_type, MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED,
                       rank_, MPI_INFO_NULL, &host),
        "MPI_Comm_split_type");
  MPI_Comm_rank(host, &local_rank_);
  MPI_Comm_size(host, &local_size_);
  watchdog_.call(start_limit_, MPI_Comm_free, &host);
  farewells_.assign(size_, kPresent);
}

World::~World() {
  // MPI_Finalize waits for every rank. Without it the launcher ends the others when this one exits.
  if (!failure_.empty()) return;
  if (!all_leave_together()) {
    // The others may be killed before they can say so, and they wait for this second farewell.
    std::fprintf(stderr, "replica %d has left the run without the others\n", rank_);
    tell_launcher(Ending::lost_touch);
    say_farewell(kFailed);
    return;
  }
  watchdog_.call(end_limit_, MPI_Finalize);
}

void World::begin_operation() {
  require_working();
  ++operations_;
}

void World::send(Transfers& transfers, const void* data, std::size_t bytes, int to, Tag tag) {
  for (std::size_t offset = 0; offset < bytes; offset += kPartBytes) {
    transfers.peers.push_back(to);
    check(watched(MPI_Isend, static_cast<const char*>(data) + offset, part_size(bytes, offset),
                  MPI_BYTE, to, static_cast<int>(tag), MPI_COMM_WORLD,
                  &transfers.requests.emplace_back()),
          "MPI_Isend");
  }
}

void World::receive(Transfers& transfers, void* data, std::size_t bytes, int from, Tag tag) {
  for (std::size_t offset = 0; offset < bytes; offset += kPartBytes) {
    transfers.peers.push_back(from);
    check(watched(MPI_Irecv, static_cast<char*>(data) + offset, part_size(bytes, offset), MPI_BYTE,
                  from, static_cast<int>(tag), MPI_COMM_WORLD, &transfers.requests.emplace_back()),
          "MPI_Irecv");
  }
}

bool World::poll(Transfers& transfers) {
  require_working();
  for (; transfers.done < transfers.requests.size(); ++transfers.done) {
    int complete = 0;
    check(watched(MPI_Test, &transfers.requests[transfers.done], &complete, MPI_STATUS_IGNORE),
          "MPI_Test");
    if (complete == 0) return false;
  }
  transfers.requests.clear();
  transfers.peers.clear();
  transfers.done = 0;
  return true;
}

void World::wait(Transfers& transfers) {
  Backoff backoff;
  for (std::size_t done = transfers.done; !poll(transfers); backoff.pause()) {
    if (transfers.done != done) {
      done = transfers.done;
      backoff = {};
    }
    if (backoff.spinning()) continue;
    fail_if_any_left();
    if (backoff.waited() > deadline_seconds_) {
      const int peer = transfers.peers[done];
      fail(fmt::format("replica {} heard nothing from {} for {} s, which is the deadline", rank_,
                       peer < 0 ? "another replica" : fmt::format("replica {}", peer),
                       deadline_seconds_));
    }
  }
}

void World::broadcast_bytes(void* data, std::size_t bytes) {
  begin_operation();
  Transfers part;
  for (std::size_t offset = 0; offset < bytes; offset += kPartBytes) {
    part.peers.push_back(-1);
    check(watched(MPI_Ibcast, static_cast<char*>(data) + offset, part_size(bytes, offset), MPI_BYTE,
                  0, MPI_COMM_WORLD, &part.requests.emplace_back()),
          "MPI_Ibcast");
    wait(part);
  }
}

void World::broadcast(std::string& bytes) {
  const auto held = lock();
  std::uint64_t length = bytes.size();
  broadcast_bytes(&length, sizeof length);
  bytes.resize(length);
  broadcast_bytes(bytes.data(), length);
}

std::vector<std::string> World::all_gather(std::string_view mine) {
  const auto held = lock();
  begin_operation();
  const std::uint64_t length = mine.size();
  std::vector<std::uint64_t> lengths(size_);
  Transfers transfers{.peers = {-1}};
  check(watched(MPI_Iallgather, &length, 1, MPI_UINT64_T, lengths.data(), 1, MPI_UINT64_T,
                MPI_COMM_WORLD, &transfers.requests.emplace_back()),
        "MPI_Iallgather");
  wait(transfers);

  begin_operation();
  std::vector<std::string> all(size_);
  all[rank_] = mine;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    all[peer].resize(lengths[peer]);
    receive(transfers, all[peer].data(), lengths[peer], peer, Tag::gather);
    send(transfers, mine.data(), length, peer, Tag::gather);
  }
  wait(transfers);
  return all;
}

void World::abort(int exit_code) {
  tell_launcher(Ending::own_error);
  std::fflush(nullptr);
  const auto held = lock();
  watched(MPI_Abort, MPI_COMM_WORLD, exit_code);
  std::_Exit(exit_code);
}

void World::abandon(const std::string& reason) {
  if (failure_.empty()) failure_ = reason;
}

void World::check(int result, const char* call) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  abandon(
      fmt::format("replica {} lost touch with the others: {} gave {}", rank_, call, text.data()));
  throw ReplicaError(failure_);
}

void World::require_working() const {
  if (!failure_.empty()) throw ReplicaError(failure_);
}

void World::fail(const std::string& reason) {
  say_farewell(kFailed);
  abandon(reason + ". The same command goes on from the last checkpoint");
  throw ReplicaError(failure_);
}

void World::say_farewell(std::int64_t operations) {
  constexpr double kSendSeconds = 0.2;
  if (farewells_[rank_] == operations) return;
  farewells_[rank_] = operations;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    watched(MPI_Isend, &farewells_[rank_], 1, MPI_INT64_T, peer, static_cast<int>(Tag::farewell),
            MPI_COMM_WORLD, &farewell_sends_.emplace_back(MPI_REQUEST_NULL));
  }
  for (Backoff backoff; !farewells_sent() && backoff.waited() < kSendSeconds;) backoff.pause();
}

bool World::farewells_sent() {
  int sent = 0;
  watched(MPI_Testall, static_cast<int>(farewell_sends_.size()), farewell_sends_.data(), &sent,
          MPI_STATUSES_IGNORE);
  return sent != 0;
}

void World::collect_farewells() {
  constexpr int kTag = static_cast<int>(Tag::farewell);
  int arrived = 0;
  MPI_Status status;
  while (watched(MPI_Iprobe, MPI_ANY_SOURCE, kTag, MPI_COMM_WORLD, &arrived, &status) ==
             MPI_SUCCESS &&
         arrived != 0) {
    watched(MPI_Recv, &farewells_[status.MPI_SOURCE], 1, MPI_INT64_T, status.MPI_SOURCE, kTag,
            MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

void World::fail_if_any_left() {
  collect_farewells();
  for (int peer = 0; peer < size_; ++peer) {
    if (farewells_[peer] == kPresent || farewells_[peer] >= operations_) continue;
    // The launcher ends the job at the first exit, so the one that knows the cause goes first.
    say_farewell(kFailed);
    for (Backoff backoff; farewells_[peer] != kFailed && backoff.waited() < kSecondsWithError;
         backoff.pause()) {
      collect_farewells();
    }
    std::this_thread::sleep_for(std::chrono::seconds(1));
    fail(fmt::format("replica {} stops because replica {} has left the run", rank_, peer));
  }
}

bool World::all_leave_together() {
  const bool with_error = std::uncaught_exceptions() > 0;
  const double limit =
      with_error ? std::min(deadline_seconds_, kSecondsWithError) : deadline_seconds_;
  say_farewell(operations_);
  double rank_0_left = 0;
  for (Backoff backoff;; backoff.pause()) {
    collect_farewells();
    const auto left = std::count(farewells_.begin(), farewells_.end(), operations_);
    const auto present = std::count(farewells_.begin(), farewells_.end(), kPresent);
    if (left + present < size_) return false;
    if (present == 0 && farewells_sent()) return true;
    if (farewells_[0] == kPresent && !with_error) rank_0_left = backoff.waited();
    if (backoff.waited() - rank_0_left > limit) return false;
  }
}

}  // namespace cairnn::mpi

const cairnn::MpiPlugin* cairnn_mpi_plugin() {
  static const cairnn::MpiPlugin plugin{.join = cairnn::mpi::join,
                                        .speaks_slurm_pmi = cairnn::mpi::speaks_slurm_pmi};
  return &plugin;
}
