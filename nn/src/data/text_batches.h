#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "cairnn/nn/model.h"
#include "cairnn/text/corpus.h"

namespace cairnn::data {

/// A stretch of ids. What `read` refers to must outlive it.
struct Ids {
  std::int64_t size = 0;
  std::function<void(std::int64_t position, std::span<std::int32_t> out)> read;
};

Ids ids_of(const text::Corpus& corpus, text::Range range);
Ids ids_of(std::span<const std::int32_t> ids);

/// Of n ids, stream b of B reads position (b ⌊n/B⌋ + k T + t) mod n at batch k, for ⌈n/(B T)⌉
/// batches. Restored into more streams, each new one takes the second half of the longest unread
/// stretch.
class TrainingBatches final : public BatchSource {
 public:
  /// The ids are below `vocab_size`. A GPU gets a copy of them, so it must outlive this object.
  TrainingBatches(Ids ids, std::int64_t vocab_size, std::int64_t steps, std::int64_t streams);

  std::int64_t steps() const override { return steps_; }
  std::int64_t streams() const override { return streams_; }
  void start_epoch() override;
  std::int64_t batches_left() const override;
  void next(Device& device, StreamRange mine, const Tensor& inputs, const Tensor& targets) override;
  void visit(ckpt::Visitor& visitor) override;
  void on_restored() override;

  /// What stream `stream` reads next: steps() inputs, and one more id for the last target.
  std::span<const std::int32_t> window(std::int64_t stream);

 private:
  void copy_to(Device& device, std::int64_t own_streams);

  Ids ids_;
  std::int64_t vocab_size_;
  std::int64_t steps_;
  std::int64_t streams_;
  std::vector<std::int64_t> cursors_;
  std::vector<std::int64_t> unread_;
  std::vector<std::int32_t> window_;
  Array device_ids_;
  Array device_cursors_;
};

/// Makes each of a text's n - 1 predictions once, in contiguous stretches. Each but the first
/// begins with the end of the one before, unscored, so that no prediction is made from a cold
/// state.
class ScoringBatches final : public BatchSource {
 public:
  ScoringBatches(Ids ids, std::int64_t streams);

  /// As many streams as leave the lead-ins a small share. It depends on the size alone, so
  /// that scores compare across batch sizes, devices and replica counts.
  static std::int64_t validation_streams(std::int64_t size);

  std::int64_t steps() const override { return steps_; }
  std::int64_t streams() const override { return streams_; }
  void start_epoch() override { done_ = 0; }
  std::int64_t batches_left() const override;
  void next(Device& device, StreamRange mine, const Tensor& inputs, const Tensor& targets) override;
  void visit(ckpt::Visitor&) override {}

 private:
  Ids ids_;
  std::int64_t streams_;
  std::int64_t lead_in_;
  std::int64_t stretch_;  ///< with its lead-in
  std::int64_t steps_;
  std::int64_t done_ = 0;
  std::vector<std::int32_t> window_, inputs_, targets_;
};

}  // namespace cairnn::data
