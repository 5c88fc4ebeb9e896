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

struct TrainingOptions {
  std::int64_t vocab_size = 65;
  double seconds = 3;       ///< for each way of saving
  std::int64_t rounds = 3;  ///< into which that time is divided
  std::filesystem::path dir = ".";
};

struct TrainingSpeed {
  struct Plan {
    std::string algorithm, precision;
  };

  std::string device, description;
  double step_seconds = 0;  ///< with no saves
  /// With `save_every`: when training waits for each save, and when it does not.
  std::optional<double> blocking_step_seconds, background_step_seconds;
  bool graphs = false;  ///< whether the steps replay as CUDA graphs
  std::vector<Plan> rnn_plans;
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
  /// Medians of "stall", "slot_wait", "durable" and "restore"; of their limits "memcpy" and
  /// "raw_write"; and on a GPU of "device_stall" and "device_copy". Also "stall_p95", "stall_max".
  std::map<std::string, double> milliseconds;
};

std::optional<SavingCosts> measure_saving(Device& device, const SavingOptions& options = {});

}  // namespace cairnn::bench
