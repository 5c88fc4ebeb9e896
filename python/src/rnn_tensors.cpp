#include "rnn_tensors.h"

#include <algorithm>

#include "cairnn/core/error.h"

namespace nb = nanobind;

namespace cairnn::python {
namespace {

using Described = CallTensors::Described;

Shape shape_of(const Described& tensor) {
  Shape shape;
  for (int axis = 0; axis < tensor.ndim; ++axis) shape = shape.with_axis(axis, tensor.shape[axis]);
  return shape;
}

/// What an axis's stride is in a contiguous tensor.
std::int64_t inner_size(const Described& tensor, int axis) {
  std::int64_t size = 1;
  while (++axis < tensor.ndim) size *= tensor.shape[axis];
  return size;
}

/// An axis of one element may claim any stride.
std::int64_t stride_of(const Described& tensor, int axis) {
  return tensor.strides == nullptr || tensor.shape[axis] == 1 ? inner_size(tensor, axis)
                                                              : tensor.strides[axis];
}

bool is_contiguous(const Described& tensor) {
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (stride_of(tensor, axis) != inner_size(tensor, axis)) return false;
  }
  return true;
}

void append_elements(const Described& tensor, int axis, const float* from, std::vector<float>& to) {
  const std::int64_t stride = stride_of(tensor, axis);
  for (std::int64_t i = 0; i < tensor.shape[axis]; ++i, from += stride) {
    axis + 1 == tensor.ndim ? to.push_back(*from) : append_elements(tensor, axis + 1, from, to);
  }
}

}  // namespace

const Described& CallTensors::describe(nb::handle capsule, nb::dlpack::dtype dtype) {
  // A DLManagedTensor starts with its description.
  const auto* tensor = static_cast<Described*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (tensor == nullptr) throw nb::python_error();
  if (tensor->device.device_type != nb::device::cpu::value || tensor->dtype != dtype) {
    throw Error("a layer's input, state and weights must be of one type, on one device");
  }
  if (tensor->ndim > Shape::kMaxRank) throw Error("a tensor has too many axes");
  return *tensor;
}

void* CallTensors::first_of(const Described& tensor) {
  if (tensor.data == nullptr) throw Error("a tensor has no data");
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

std::size_t CallTensors::contiguous_size(const Described& tensor) {
  if (!is_contiguous(tensor)) throw Error("a tensor is not contiguous");
  return inner_size(tensor, -1);
}

Tensor CallTensors::dense(nb::handle capsule, bool is_written) {
  if (capsule.is_none()) return {};
  const Described& described = describe(capsule, nb::dtype<float>());
  Tensor tensor{first_of(described), DType::f32, shape_of(described)};
  if (!is_contiguous(described)) {
    if (is_written) throw Error("a tensor for results is not contiguous");
    std::vector<float>& copy = copies_.emplace_back();
    copy.reserve(tensor.elements());
    append_elements(described, 0, tensor.as(), copy);
    tensor.data = copy.data();
  }
  return tensor;
}

cpu::Sequences CallTensors::sequences(nb::handle capsule, const Shape& shape) {
  if (capsule.is_none()) return {};
  const Described& tensor = describe(capsule, nb::dtype<float>());
  if (!std::ranges::equal(std::span(tensor.shape, tensor.ndim), shape)) {
    throw Error("expected sequences " + shape.to_string() + ", and got " +
                shape_of(tensor).to_string());
  }
  return {static_cast<float*>(first_of(tensor)), stride_of(tensor, 0),
          stride_of(tensor, tensor.ndim - 2), stride_of(tensor, tensor.ndim - 1)};
}

}  // namespace cairnn::python
