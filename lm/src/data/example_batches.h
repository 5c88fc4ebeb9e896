#pragma once

// Packs examples into streams. An epoch lays them end to end, and gives each stream an equal part
// that begins at the nearest start of an example. A stream reads each example's end as the first
// input of the next, and resets its state there.
//
// Invariant: what a stream reads follows from the saved state alone, and every replica moves all
// streams on. So a run resumes with the very next token, on any number of replicas.

#include <cstdint>
#include <optional>
#include <vector>

#include "cairnn/nn/model.h"
#include "data/corpus_split.h"

namespace cairnn::lm {

class ExampleBatches final : public FieldSource {
 public:
  /// With a seed it is for training: each epoch has a new order, and no padding, since a stream
  /// that has read its part reads on into the next. Without one, it makes each prediction once.
  ExampleBatches(CorpusSplit split, std::int64_t steps, std::int64_t streams,
                 std::optional<std::uint64_t> seed);

  std::vector<Field> fields() const override;
  std::int64_t streams() const override { return streams_; }
  bool continues_streams() const override { return true; }
  void start_epoch() override;
  std::int64_t batches_left() const override;
  std::int64_t fill(StreamRange mine, std::span<const Tensor> host) override;
  void visit(ckpt::Visitor& visitor) override;
  /// With more streams than were saved, each new one takes about half of the longest unread part.
  void on_restored() override;

 private:
  void choose_order();
  text::Range example_at(std::int64_t rank) const { return split_.example(order_[rank]); }
  /// Adds a stream that takes what `stream` has left after about `kept` more ids.
  void divide(std::size_t stream, std::int64_t kept);

  CorpusSplit split_;
  std::int64_t steps_;
  std::int64_t streams_;
  std::optional<std::uint64_t> seed_;
  Permutation order_;
  std::vector<std::int32_t> window_;

  // Saved. Each stream's next target is at an offset in the example of some rank in the order.
  std::int64_t epochs_started_ = 0;
  std::vector<std::int64_t> ranks_, offsets_, unread_;
};

}  // namespace cairnn::lm
