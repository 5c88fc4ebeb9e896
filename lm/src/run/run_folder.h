#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "cairnn/ckpt/held_folder.h"

// The files of a run folder that are not checkpoints or curves: result.json and vocab.json.
namespace cairnn::lm {

inline constexpr const char* kLogFileName = "experiment_log.txt";

struct RunResult {
  std::string params = "{}";  ///< a JSON object
  std::string encoding;
  std::string latest_model;  ///< relative to the run folder; empty if there is none
  std::string best_model;
  std::optional<double> best_valid_ppl;
  std::optional<double> test_ppl;
  std::int64_t step = 0;
  bool finished = false;

  /// The text of result.json.
  std::string to_json() const;
  /// Sets the two models, the best score and the step from the checkpoints on disk.
  void look_up_checkpoints(const std::filesystem::path& folder);
};

/// Nothing if the folder has no result.json, or one that cairnn did not write.
std::optional<RunResult> read_result(const std::filesystem::path& folder);

/// Whether the folder has a checkpoint of ours, whole or not. It takes no lock and changes nothing.
bool has_own_checkpoints(const std::filesystem::path& folder);
/// Whether it has checkpoints that tensorflow-char-rnn left.
bool has_tensorflow_checkpoints(const std::filesystem::path& folder);

/// Whether the folder is one of our checkpoints, or a folder of them such as save_model/.
bool is_checkpoint_folder(const std::filesystem::path& folder);
/// Whether `checkpoint` is one of ours in the run's save_model/ or best_model/.
bool is_checkpoint_of(const std::filesystem::path& run, const std::filesystem::path& checkpoint);

/// Keeps, as NAME.orig, each file in the folder that a run is about to replace.
void keep_originals(const ckpt::HeldFolder& folder);

/// Replaces a file atomically and durably.
void replace_file(const std::filesystem::path& path, const std::string& contents,
                  ckpt::FileSystem& files = ckpt::system_files());
/// Removes a file, if it is there.
void remove_file(const std::filesystem::path& path, ckpt::FileSystem& files);

}  // namespace cairnn::lm
