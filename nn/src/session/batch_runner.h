#pragma once

#include <cstdint>

#include "cairnn/nn/model.h"
#include "graph/recorder.h"

namespace cairnn::train {

/// A model recorded for one replica's share of a source's batches.
class BatchRunner {
 public:
  /// Each batch adds its loss sum and count to `totals`. `options` needs no streams.
  BatchRunner(Device& device, const Model& model, const Layout& layout, const Weights& weights,
              BatchSource& source, StreamRange mine, RecorderOptions options, const Tensor& totals);

  void start_epoch();
  void run_next(std::uint32_t batch_count = 0);
  const Tensor& carried() const { return recorder_.carried(); }
  const std::vector<RnnChoice>& rnn_plans() const { return recorder_.rnn_plans(); }

 private:
  BatchSource& source_;
  StreamRange mine_;
  Recorder recorder_;
  Batch batch_;
};

struct Score {
  double loss_sum = 0;
  double predictions = 0;

  double loss() const { return loss_sum / predictions; }
  double perplexity() const;
};

/// Scores a source from zero state, without dropout.
class Evaluator {
 public:
  Evaluator(Device& device, const Model& model, const Layout& layout, const Weights& weights,
            BatchSource& source, StreamRange mine);

  void start();
  /// Scores up to `batches` more, and returns how many are left.
  std::int64_t advance(std::int64_t batches);
  const Score& score() const { return score_; }

 private:
  Stream& stream_;
  BatchSource& source_;
  Array totals_;
  BatchRunner runner_;
  Score score_;
};

}  // namespace cairnn::train
