#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

#include "cairnn/ckpt/graph.h"
#include "cairnn/ckpt/reader.h"

namespace cairnn::train {

/// What release 0.1 ranked every run by. Its checkpoints and results have a field for it alone.
inline constexpr const char* kReleasedMetric = "perplexity";

/// Where a run is: all that the loop decides from, and nothing that depends on the clock. To add a
/// field, list it in for_each_field: an older checkpoint gives it the default that it has here.
struct Progress : ckpt::Trackable {
  static constexpr double kNoScore = std::numeric_limits<double>::infinity();

  std::int64_t step = 0;
  std::int64_t first_step = 0;  ///< not 0 after a warm start; warm-up counts from here
  std::int64_t batches = 0;     ///< keys the dropout masks
  std::int64_t epoch = 0;       ///< whole epochs done
  std::int64_t batch_in_epoch = 0;
  std::int64_t validation_due = 0;  ///< 1 while this step's validation is still to be done
  std::int64_t stale_validations = 0;
  std::string best_metric = kReleasedMetric;
  std::int64_t higher_is_better = 0;
  double best_score = kNoScore;
  double released_score = kNoScore;  ///< best_score, if that is of kReleasedMetric

  /// Whether a run with these limits has nothing left to do.
  bool reached(std::int64_t epochs, std::int64_t patience) const {
    return validation_due == 0 &&
           (epoch >= epochs || (patience > 0 && stale_validations >= patience));
  }

  ckpt::Better better() const {
    return higher_is_better != 0 ? ckpt::Better::higher : ckpt::Better::lower;
  }
  bool has_best() const { return std::isfinite(best_score); }
  /// Takes the score if it is the best so far, and says whether it was.
  bool offer(double score) {
    const bool beats = higher_is_better != 0 ? score > best_score : score < best_score;
    if (!std::isfinite(score) || (has_best() && !beats)) return false;
    best_score = score;
    if (best_metric == kReleasedMetric) released_score = score;
    return true;
  }

  template <class Action>
  void for_each_field(const Action& action) {
    action("step", step);
    action("first_step", first_step);
    action("batches", batches);
    action("epoch", epoch);
    action("batch_in_epoch", batch_in_epoch);
    action("validation_due", validation_due);
    action("stale_validations", stale_validations);
    action("best_valid_ppl", released_score);
    action("best_metric", best_metric);
    action("higher_is_better", higher_is_better);
    action("best_score", best_score);
  }

  void visit(ckpt::Visitor& visitor) override {
    for_each_field([&](const char* name, auto& value) {
      visitor.scalar(name, &value, {.optional = static_cast<void*>(&value) != &step});
    });
  }
  void on_restored() override {
    if (!has_best()) best_score = released_score;
  }
};

}  // namespace cairnn::train
