// The program that control_test.cpp runs as several replicas. Its first argument names a scenario;
// without one, it runs the cases of worker_collectives.cpp.

#include "mpi/worker.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <iostream>
#include <thread>

#include "cairnn/backends/backends.h"
#include "cairnn/backends/launch.h"
#include "cairnn/core/collective.h"
#include "cairnn/core/error.h"

namespace cairnn::testing {
namespace {

constexpr double kShortDeadline = 1;
constexpr double kEndlessDeadline = 1e6;

std::atomic<bool> mpi_is_stuck = false;

void reduce_once(Control& replicas) {
  std::vector<float> values(200'000);
  const auto collective = replicas.make_host_collective();
  collective->start_all_reduce({values.data(), DType::f32, {std::ssize(values)}});
  collective->finish_all_reduces();
}

/// Rank 1 stops, dies, throws or returns while the others wait for it.
int lose_rank_1(const std::string& how) {
  const auto replicas = join_replicas(how == "stop" ? kShortDeadline : kEndlessDeadline);
  if (replicas->rank() == 1) {
    if (how == "stop") raise(SIGSTOP);
    if (how == "kill") raise(SIGKILL);
    if (how == "throw") throw Error("rank 1's own fault");
    if (how == "abort") replicas->abort(7);
    return 0;
  }
  reduce_once(*replicas);
  return 0;
}

/// Rank 1 falls silent at a moment that leaves rank 0 inside a call of MPI.
int stick_in_mpi() {
  const auto replicas = join_replicas(kShortDeadline);
  if (replicas->rank() != 0) raise(SIGSTOP);
  mpi_is_stuck = true;
  reduce_once(*replicas);
  return 0;
}

int throw_with_restarts(std::span<const char* const> argv) {
  return run_replicas({.replicas = 2, .max_restarts = 1}, argv, [](Control& replicas) {
    if (replicas.rank() == 1) throw Error("rank 1's own fault");
    reduce_once(replicas);
    return 0;
  });
}

int finish_late() {
  const auto replicas = join_replicas(kShortDeadline / 4);
  if (replicas->rank() == 0) std::this_thread::sleep_for(std::chrono::seconds(1));
  return 0;
}

/// Starts two of itself, which print their arguments and take longer to stop than mpirun allows.
int stop_slowly(std::span<const char* const> argv) {
  if (const auto code = launch_replicas(2, argv)) return *code;
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const auto replicas = join_replicas();
  std::string line = "ready";
  for (const char* argument : argv.subspan(2)) line += std::string("|") + argument;
  std::cout << line + "\n" << std::flush;

  int signal = 0;
  sigwait(&signals, &signal);
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  reduce_once(*replicas);
  std::cout << "stopped\n" << std::flush;
  return 128 + signal;
}

int run_worker(int argc, char** argv) {
  const std::string scenario = argc > 1 ? argv[1] : "";
  if (scenario == "lose") return lose_rank_1(argv[2]);
  if (scenario == "stick") return stick_in_mpi();
  if (scenario == "drift") return train_with_drift(argv[2], argv[3]);
  if (scenario == "metrics") return train_with_metrics(argv[2]);
  if (scenario == "sequences") return compare_sequences_with_one_replica();
  if (scenario == "finish_late") return finish_late();
  if (scenario == "stop_slowly") return stop_slowly({argv, argv + argc});
  if (scenario == "throw_with_restarts") return throw_with_restarts({argv, argv + argc});
  ::testing::InitGoogleTest(&argc, argv);
  const auto replicas = join_replicas();
  control = replicas.get();
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace cairnn::testing

/// The plug-in calls this in place of MPI's own, which the profiling interface allows.
extern "C" int MPI_Test(void* request, int* complete, void* status) {
  while (cairnn::testing::mpi_is_stuck) pause();
  static const auto real = reinterpret_cast<decltype(&MPI_Test)>(dlsym(RTLD_DEFAULT, "PMPI_Test"));
  return real(request, complete, status);
}

int main(int argc, char** argv) {
  try {
    return cairnn::testing::run_worker(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << std::string(error.what()) + "\n";
    return 1;
  }
}
