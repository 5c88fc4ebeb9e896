#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <numbers>
#include <span>
#include <vector>

#include "cairnn/lm/model.h"

// A token is a character or a subword. A plain text is read as one stream, and each token but the
// first is a prediction. Of an example, all tokens are, and so is its end.
namespace cairnn::lm {

struct Score {
  double loss = 0;  ///< in nats a prediction; NaN if there is none
  std::int64_t predictions = 0;
  /// Those that the predictions spell. An example's end counts as one.
  std::int64_t characters = predictions;

  double perplexity() const { return std::exp(loss); }
  double bits_per_character() const {
    return loss / std::numbers::ln2 *
           (static_cast<double>(predictions) / static_cast<double>(characters));
  }
};

/// The session is a TrainedModel's. A model of examples takes the ids as one. Throws InputError for
/// an unknown id, or if there is nothing to predict. `after_batch` is called as a long text goes
/// by, and may throw to abandon it.
Score score(const Session& session, std::span<const std::int32_t> ids,
            const std::function<void()>& after_batch = {});

/// Likewise scores each line from zero state, in batches. A line has no line break. Its first token
/// and its end are predicted too, unless the model knows neither examples nor line breaks. An empty
/// line has no prediction.
std::vector<Score> score_lines(const Session& session,
                               std::span<const std::vector<std::int32_t>> lines,
                               const std::function<void()>& after_batch = {});

enum class Split { all, train, valid, test };

struct ScoringOptions {
  Split split = Split::all;
  text::Unknown unknown = text::Unknown::refuse;
};

/// Scores a corpus with one model after another. It reads each file once, so that may be a pipe.
/// `settings` name the files, their format, its splits and the device; those of the first three
/// that are not given are the model's own.
class FileScorer {
 public:
  explicit FileScorer(const Settings& settings, const ScoringOptions& options = {},
                      const HostOptions& host = {});
  ~FileScorer();

  Score score(const TrainedModel& model);
  /// Scores the lines as score_lines does, reports each in the files' order, and returns the total.
  Score score_lines(
      const TrainedModel& model,
      const std::function<void(std::span<const std::int32_t> line, const Score&)>& on_line);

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
