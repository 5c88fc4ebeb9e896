#pragma once

// A tensor with its padding, as replayed work sees it.
//
// Invariant: padding may hold anything, in values and in gradients alike. So whatever sums across
// it fills it first, in place, and again each time, since another reader may have put another value
// there. Only the padding of integers is kept in range, because kernels trust their ids.
//
// A GPU replays fixed shapes. The CPU can read the lengths, so it keeps to the box that holds the
// batch's longest sequence, and a tape with room for long ones costs nothing while they are short.

#include <algorithm>
#include <cstdint>

#include "cairnn/core/device.h"
#include "cairnn/core/strided_kernels.h"

namespace cairnn {

struct Padded {
  bool has_padding() const {
    return padding.streams != nullptr ||
           std::ranges::any_of(padding.lengths, [](const auto* each) { return each != nullptr; });
  }

  /// How far work must reach along an axis.
  std::int64_t extent(int axis) const {
    const std::int64_t size = axis < tensor.shape.rank() ? tensor.shape[axis] : 1;
    if (!on_host) return size;
    if (const std::int32_t* lengths = padding.lengths[axis])
      return *std::max_element(lengths, lengths + streams);
    return axis == padding.stream_axis && padding.streams != nullptr ? *padding.streams : size;
  }
  View box() const {
    View view = View::of(tensor);
    for (int axis = 0; axis < View::kAxes; ++axis) view.sizes[axis] = extent(axis);
    return view;
  }
  /// For dense kernels: cut on the first axis alone.
  Tensor rows() const { return rows_of(tensor); }
  /// The same cut of a tensor whose first axis is as long. An absent one stays absent.
  Tensor rows_of(Tensor other) const {
    if (other) other.shape = other.shape.with_size(0, extent(0));
    return other;
  }
  /// Another tensor of the same shape, such as the gradient.
  Padded with(const Tensor& other) const { return {other, padding, streams, on_host, kernels}; }
  /// With the padding of a short batch alone.
  Padded without_lengths() const {
    return {tensor, {padding.stream_axis, padding.streams}, streams, on_host, kernels};
  }

  /// `part` starts at the tensor's first element. It is returned.
  View filled(const View& part, float value = 0) const {
    if (has_padding() && part.data != nullptr) kernels->fill_padding(padding, value, part);
    return part;
  }
  Tensor filled_rows(float value = 0) const {
    const Tensor cut = rows();
    if (has_padding()) filled(with_sizes(View::of(tensor), View::of(cut)), value);
    return cut;
  }
  Tensor filled_whole() const {
    filled(View::of(tensor));
    return tensor;
  }

  static View with_sizes(View view, const View& sized) {
    std::ranges::copy(sized.sizes, view.sizes);
    return view;
  }

  Tensor tensor;
  Padding padding;
  std::int64_t streams = 1;
  bool on_host = false;
  StridedKernels* kernels = nullptr;
};

}  // namespace cairnn
