#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cairnn/ckpt/reader.h"

namespace cairnn::cli {

/// What `train` keeps in each checkpoint's record.json, so that a repeated command knows its run.
struct TrainRecord {
  std::string corpus_fingerprint;
  std::int64_t corpus_size = 0;
  std::string init_model;  ///< as typed when the run began
  std::string init_dir;    ///< likewise, if that was another folder
  std::string best_model;
  std::optional<double> score_to_beat;
  /// The N of the `--init_dir D --num_epochs N` that set the run's end, or 0.
  std::int64_t more_epochs = 0;
  /// The epochs that were done when the run was copied from another folder, or taken over.
  std::optional<std::int64_t> continued_at_epoch;

  static TrainRecord of(const ckpt::Reader& checkpoint);
  std::string to_json() const;
  /// A path as it comes back from a record, which holds only UTF-8.
  static std::string as_recorded(const std::string& path);
};

}  // namespace cairnn::cli
