#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/run_fixture.h"

namespace cairnn::testing {

/// For tests that stop a run and go on. An epoch of corpus.txt has 18 batches.
class ResumeFixture : public RunFixture {
 protected:
  /// `flags`, after those that turn on everything that carries state from step to step. That makes
  /// 9 steps an epoch, for 3 epochs.
  static Words stateful(const Words& flags = {});

  /// `launcher` is a command that runs the one after it.
  Process start(const Words& flags, Words launcher = {}) const;
  /// A run that saves only when asked, and would not end by itself.
  Process start_endless(const Words& flags = {}, const Words& launcher = {}) const;

  /// Whether the two runs' latest checkpoints hold the same tensors and scalars, bit for bit.
  ::testing::AssertionResult same_state(const std::string& a, const std::string& b) const;
  /// The steps of the checkpoints in a folder, such as "run/save_model".
  std::vector<std::int64_t> steps_in(const std::string& folder) const;
  /// The lines of a run's metrics.jsonl, less what depends on the clock.
  std::vector<std::string> curves(const std::string& run) const;
  /// Every file under a folder, with its contents.
  std::string snapshot(const std::string& folder) const;
  bool exists(const std::string& name) const { return std::filesystem::exists(folder_ / name); }
};

}  // namespace cairnn::testing
