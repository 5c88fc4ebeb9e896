#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "support/files.h"

namespace cairnn::testing {

struct ProcessOptions {
  std::filesystem::path folder;          ///< to run in; empty for the test's own
  std::vector<std::string> environment;  ///< NAME=value, over the test's own
  std::string input;                     ///< arrives on stdin, through a pipe
  bool stdout_closed = false;            ///< stdout is a pipe that nobody reads
};

struct Outcome {
  int exit_code = -1;  ///< -1 if a signal killed it
  int signal = 0;
  std::string out;
  std::string err;
  std::int64_t peak_bytes = 0;  ///< resident
};

/// For `EXPECT_EQ(outcome.exit_code, 0) << outcome`.
std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

/// A program started without a shell. If it is still running at the end, it is killed.
/// Waiting throws when it has run for minutes, with its output and the state of its processes.
class Process {
 public:
  /// `argv[0]` is looked up in PATH.
  explicit Process(const std::vector<std::string>& argv, const ProcessOptions& options = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t id() const { return id_; }
  bool running();
  void send(int signal);
  /// What it has written so far.
  std::string out() const;
  std::string err() const;
  /// Polls until `condition` holds. Returns false if the program ends first.
  bool wait_until(const std::function<bool()>& condition);
  Outcome wait();

 private:
  void reap(int wait_options);
  void pause() const;

  TempDir streams_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  pid_t id_ = 0;
  std::optional<Outcome> outcome_;
};

Outcome run_process(const std::vector<std::string>& argv, const ProcessOptions& options = {});

/// `arguments` after the path of a program in build/bin. The test's target must depend on it.
std::vector<std::string> program_argv(std::vector<std::string> arguments,
                                      const std::string& program = "cairnn");

Outcome run_cairnn(const std::vector<std::string>& arguments, const ProcessOptions& options = {});

}  // namespace cairnn::testing
