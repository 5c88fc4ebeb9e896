#include "base/slices.h"

#include <algorithm>

#include "base/parsing.h"

namespace cairnn::ckpt {
namespace {

bool blocks_meet(const SliceInfo& a, const SliceInfo& b) {
  for (std::size_t axis = 0; axis < a.start.size(); ++axis) {
    if (std::max(a.start[axis], b.start[axis]) >=
        std::min(a.start[axis] + a.shape[axis], b.start[axis] + b.shape[axis])) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool block_fits(const Shape& whole, const Shape& start, const Shape& shape) {
  if (start.size() != whole.size() || shape.size() != whole.size()) return false;
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (start[axis] < 0 || shape[axis] < 0 || start[axis] > whole[axis] ||
        shape[axis] > whole[axis] - start[axis]) {
      return false;
    }
  }
  return true;
}

bool slices_tile(const TensorInfo& tensor) {
  const auto& slices = tensor.slices;
  if (slices.empty() || slices.size() > kMaxSlices) return false;
  if (slices.size() > 1 && dtype_bits(tensor.dtype) % 8 != 0) return false;
  std::uint64_t covered = 0;
  for (std::size_t i = 0; i < slices.size(); ++i) {
    if (!block_fits(tensor.shape, slices[i].start, slices[i].shape)) return false;
    for (std::size_t earlier = 0; earlier < i; ++earlier) {
      if (blocks_meet(slices[i], slices[earlier])) return false;
    }
    covered += byte_size(DType::u8, slices[i].shape);
  }
  return covered == byte_size(DType::u8, tensor.shape);
}

Scatter::Scatter(DType dtype, const SliceInfo& source, const Shape& target_start,
                 const Shape& target_shape, Put put)
    : put_(std::move(put)) {
  if (source.start == target_start && source.shape == target_shape) {
    run_bytes_ = byte_size(dtype, source.shape);
    runs_left_ = run_bytes_ > 0 ? 1 : 0;
    return;
  }
  if (dtype_bits(dtype) % 8 != 0) {
    throw MismatchError(std::string(dtype_name(dtype)) + " tensors cannot be sliced");
  }
  if (!blocks_meet(source, {target_start, target_shape, {}})) return;

  run_bytes_ = dtype_bits(dtype) / 8;
  runs_left_ = run_bytes_ > 0 ? 1 : 0;
  std::uint64_t source_stride = run_bytes_;
  std::uint64_t target_stride = run_bytes_;
  bool contiguous = true;
  for (std::size_t axis = source.shape.size(); axis-- > 0;) {
    const std::int64_t begin = std::max(source.start[axis], target_start[axis]);
    const std::int64_t count =
        std::min(source.start[axis] + source.shape[axis], target_start[axis] + target_shape[axis]) -
        begin;
    source_at_ += (begin - source.start[axis]) * source_stride;
    target_at_ += (begin - target_start[axis]) * target_stride;
    if (contiguous) {
      run_bytes_ *= count;
      contiguous = count == source.shape[axis] && count == target_shape[axis];
    } else {
      axes_.push_back({static_cast<std::uint64_t>(count), source_stride, target_stride, 0});
      runs_left_ *= count;
    }
    source_stride *= source.shape[axis];
    target_stride *= target_shape[axis];
  }
}

void Scatter::feed(std::span<const std::byte> piece) {
  const std::uint64_t piece_end = fed_ + piece.size();
  while (runs_left_ > 0 && source_at_ < piece_end) {
    const std::uint64_t begin = std::max(source_at_, fed_);
    const std::uint64_t end = std::min(source_at_ + run_bytes_, piece_end);
    if (end > begin)
      put_(target_at_ + begin - source_at_, piece.subspan(begin - fed_, end - begin));
    if (end < source_at_ + run_bytes_) break;
    next_run();
  }
  fed_ = piece_end;
}

void Scatter::next_run() {
  --runs_left_;
  for (Axis& axis : axes_) {
    source_at_ += axis.source_stride;
    target_at_ += axis.target_stride;
    if (++axis.index < axis.count) return;
    source_at_ -= axis.count * axis.source_stride;
    target_at_ -= axis.count * axis.target_stride;
    axis.index = 0;
  }
}

}  // namespace cairnn::ckpt
