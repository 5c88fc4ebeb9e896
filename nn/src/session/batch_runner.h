#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "session/batch_inputs.h"
#include "session/session_state.h"

namespace cairnn {

/// A session's model, recorded for one replica's share of a source's batches.
class BatchRunner {
 public:
  /// Each batch adds its loss sum and count to `totals`. `options` needs no streams.
  BatchRunner(const Session& session, BatchSource& source, StreamRange mine,
              RecorderOptions options, const Tensor& totals);

  void start_epoch();
  void run_next(std::uint32_t batch_count = 0);
  const Recorder& recorder() const { return recorder_; }
  void zero_metric_totals();
  /// Adds a host copy of the recorder's metric totals to `metrics`.
  void add_metrics(std::span<const float> totals, Metrics& metrics) const;

 private:
  BatchSource& source_;
  FieldSource* field_source_;  // the same, if it is one
  StreamRange mine_;
  Recorder recorder_;
  BatchInputs inputs_;
  bool has_checked_ids_ = false;
};

/// Scores a source from zero state, without dropout.
class Evaluator {
 public:
  Evaluator(const Session& session, BatchSource& source, StreamRange mine);

  void start();
  /// Drops the scores so far.
  void forget();
  /// Scores up to `batches` more, and returns how many are left.
  std::int64_t advance(std::int64_t batches);
  /// Sums and counts, which add up over replicas. complete() then makes them final.
  const Metrics& metrics() const { return metrics_; }
  Metrics complete(Metrics all) const {
    runner_.recorder().combine_loss_terms(all);
    return all;
  }
  /// Scores a whole epoch. Returns nothing only if `interrupted` says so.
  std::optional<Metrics> finish(const std::function<bool()>& interrupted = {});

 private:
  Device& device_;
  BatchSource& source_;
  Array totals_;
  BatchRunner runner_;
  Metrics metrics_;
};

}  // namespace cairnn
