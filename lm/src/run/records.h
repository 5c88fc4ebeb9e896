#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "cairnn/ckpt/held_folder.h"
#include "cairnn/lm/train.h"

// What a language model's run records beside the trainer's checkpoints and curves.
namespace cairnn::lm {

inline constexpr const char* kResultFile = "result.json";
inline constexpr const char* kLogFile = "experiment_log.txt";

/// Nothing if the folder has no result.json, or one that cairnn did not write.
std::optional<RunResult> read_result(const std::filesystem::path& folder);

bool is_run_folder(const std::filesystem::path& folder);

/// Keeps, as NAME.orig, each file in the folder that a run is about to replace.
void keep_originals(const ckpt::HeldFolder& folder);

/// Its part of each checkpoint's record.json, by which the same settings know their run again.
struct RunOrigin {
  std::string corpus_fingerprint;
  std::int64_t corpus_size = 0;
  std::string init_model;  ///< as typed when the run began
  std::string init_dir;    ///< likewise, if that was another folder
  std::string best_model;
  std::optional<double> score_to_beat;
  /// The `num_epochs` that, with `init_dir`, set the run's end; or 0.
  std::int64_t more_epochs = 0;
  /// The epochs that were done when the run was copied from another folder, or taken over.
  std::optional<std::int64_t> continued_at_epoch;
  std::string command_id;  ///< of the command that saved it, if that had `max_restarts`

  static RunOrigin of(const ckpt::Reader& checkpoint);
  nlohmann::ordered_json to_json() const;
};

}  // namespace cairnn::lm
