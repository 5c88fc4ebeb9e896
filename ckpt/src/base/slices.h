#pragma once

#include <functional>
#include <optional>
#include <span>

#include "cairnn/ckpt/types.h"

namespace cairnn::ckpt {

/// A tensor as the one slice of itself.
inline std::vector<Slice> as_slices(const TensorRef& tensor) {
  return {{tensor, Shape(tensor.shape.size()), {}}};
}

inline bool same_memory(const TensorRef& a, const TensorRef& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape;
}

/// Whether the block of `shape` at `start` lies within a tensor of shape `whole`.
bool block_fits(const Shape& whole, const Shape& start, const Shape& shape);

/// Whether the slices, at most kMaxSlices of them, cover each element exactly once.
bool slices_tile(const TensorInfo& tensor);

/// Copies what two blocks of one tensor share, while the source block's bytes stream past.
class Scatter {
 public:
  /// Receives bytes with their offset in the target block.
  using Put = std::function<void(std::uint64_t offset, std::span<const std::byte>)>;

  Scatter(DType dtype, const SliceInfo& source, const Shape& target_start,
          const Shape& target_shape, Put put);

  /// Whether nothing is left to copy, which holds from the start if the blocks do not meet.
  bool done() const { return runs_left_ == 0; }
  /// If all the `bytes` of the source block go to one run of the target, that run's offset. Ask
  /// before feeding.
  std::optional<std::uint64_t> offset_of_whole(std::uint64_t bytes) const {
    return runs_left_ == 1 && run_bytes_ == bytes ? std::optional(target_at_) : std::nullopt;
  }
  void feed(std::span<const std::byte> piece);

 private:
  struct Axis {
    std::uint64_t count, source_stride, target_stride, index;
  };

  void next_run();

  Put put_;
  std::vector<Axis> axes_;  ///< those outside a contiguous run, innermost first
  std::uint64_t run_bytes_ = 0;
  std::uint64_t runs_left_ = 0;
  std::uint64_t source_at_ = 0;
  std::uint64_t target_at_ = 0;
  std::uint64_t fed_ = 0;
};

}  // namespace cairnn::ckpt
