#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <numbers>
#include <span>

#include "cairnn/lm/model.h"

// A text is read as one stream, and each character but the first is a prediction.
namespace cairnn::lm {

struct Score {
  double loss = 0;  ///< in nats a character
  std::int64_t predictions = 0;

  double perplexity() const { return std::exp(loss); }
  double bits_per_character() const { return loss / std::numbers::ln2; }
};

/// The session is a TrainedModel's. Throws InputError for fewer than 2 ids, or an unknown one.
/// `after_batch` is called as a long text goes by, and may throw to abandon it.
Score score(const Session& session, std::span<const std::int32_t> ids,
            const std::function<void()>& after_batch = {});

enum class Split { all, train, valid, test };

struct ScoringOptions {
  Split split = Split::all;
  text::Unknown unknown = text::Unknown::refuse;
};

/// Scores one text file with one model after another. It reads the file once, so that may be a
/// pipe. `settings` name the file, its format, its splits and the device; those of the first three
/// that are not given are the model's own.
class FileScorer {
 public:
  explicit FileScorer(const Settings& settings, const ScoringOptions& options = {},
                      const HostOptions& host = {});
  ~FileScorer();

  Score score(const TrainedModel& model);

  /// Scores the latest checkpoint of `source.init_dir`, and then each new one, until none has come
  /// for `timeout`, or a signal or an observer asks for a stop. One that is pruned, damaged or not
  /// finite gets a warning. Returns false if any was not finite.
  bool watch(const ModelSource& source, std::chrono::duration<double> timeout,
             const std::function<void(const TrainedModel&, const Score&)>& on_score);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cairnn::lm
