#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "cairnn/lm/settings.h"

namespace cairnn::lm {

/// What a run's result.json records.
struct RunResult {
  Settings settings;  ///< those that the run saves
  std::int64_t vocab_size = 0;
  std::filesystem::path latest_model;  ///< relative to the run folder; empty if there is none
  std::filesystem::path best_model;
  std::optional<double> best_valid_ppl;
  std::optional<double> test_ppl;
  std::int64_t step = 0;
  bool finished = false;  ///< false after a stop, from which the run can go on
  int signal = 0;         ///< the one that stopped this call, if any; it is not recorded
  /// Bits a character, which compare across tokenizers where perplexities do not.
  std::optional<double> best_valid_bpc, test_bpc;
  /// What ran last, on which an exact resume depends. The version is empty if it was not recorded.
  std::string version, device, device_description;
  int threads = 0;  ///< of rank 0; 0 on a GPU
  int replicas = 0;

  std::string to_json() const;
};

/// Starts a language model's run, or continues the one that the settings name, and scores its best
/// model on the test split at the end. It opens the device itself. Replicas call it together, with
/// their `control`; only rank 0's result has more than the signal.
RunResult train_model(const Settings& settings, const HostOptions& host = {},
                      Control* control = nullptr);

/// Before launch_replicas: throws InputError for what the replicas would surely refuse once all had
/// started. It takes no lock and changes nothing. Without `has_run`, no folder or corpus is used.
/// Returns false, and checks nothing, if this process will launch no replicas.
bool check_before_launch(const Settings& settings, bool has_run = true);

}  // namespace cairnn::lm
