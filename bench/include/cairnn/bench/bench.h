#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cairnn/lm/settings.h"

// What training and saving cost on this machine. Both work in a temporary folder inside `dir`, and
// return nothing if a SignalScope is asked to stop.
namespace cairnn::bench {

/// Whether training saves, and then whether it waits for each save.
enum class Saves { none, blocking, background };

struct TrainingOptions {
  std::int64_t vocab_size = 65;
  double seconds = 3;       ///< for each way of saving
  std::int64_t rounds = 3;  ///< into which that time is divided
  std::filesystem::path dir = ".";
  /// What both ways of saving are compared with. Against itself, a way's true overhead is 0.
  Saves baseline = Saves::none;
};

/// A 95% confidence interval.
struct Interval {
  double low = 0, high = 0;
};

struct TrainingSpeed {
  struct Plan {
    std::string algorithm, precision;
  };

  std::string device, description;
  double step_seconds = 0;  ///< of the baseline
  /// With `save_every`: when training waits for each save, and when it does not.
  std::optional<double> blocking_step_seconds, background_step_seconds;
  bool graphs = false;  ///< whether the steps replay as CUDA graphs
  std::vector<Plan> rnn_plans;

  // The rest are set with `save_every`, and are to be read on rank 0.
  /// The time that each way adds to the baseline's, in percent. They take at least 3 rounds.
  std::optional<Interval> blocking_overhead = {}, background_overhead = {};
  std::int64_t pairs = 0;        ///< of blocks, for each way
  std::int64_t block_steps = 0;  ///< in each block
  std::string file_system = {};  ///< of `dir`, such as "ext4"
  /// Medians over the background saves.
  double checkpoint_bytes = 0, stall_ms = 0, durable_ms = 0;
};

/// Times the real training loop on random text. Replicas call it together.
std::optional<TrainingSpeed> measure_training(const lm::Settings& settings,
                                              const TrainingOptions& options = {},
                                              Control* control = nullptr);

struct SavingOptions {
  std::int64_t size = 1 << 30;  ///< bytes of state; the host needs three times as much memory
  std::int64_t tensors = 64;
  std::int64_t repeats = 5;  ///< rounds to measure, after one to warm up
  std::filesystem::path dir = ".";
};

struct SavingCosts {
  std::int64_t bytes = 0;
  std::int64_t tensors = 0;
  /// Medians of "stall", "durable", "restore", "cached_restore" and "one_pass_restore"; of their
  /// limits "memcpy", "raw_write", "raw_read" and "cached_read"; and on a GPU of "device_stall" and
  /// "device_copy". Also "slot_wait", "stall_p95" and "stall_max".
  std::map<std::string, double> milliseconds;
  std::string file_system = {};  ///< of `dir`, such as "ext4"
  int read_threads = 0;          ///< of the plain reads, which have as many as a restore
};

std::optional<SavingCosts> measure_saving(Device& device, const SavingOptions& options = {});

}  // namespace cairnn::bench
