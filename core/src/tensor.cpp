#include "cairnn/core/tensor.h"

#include <algorithm>

#include "cairnn/core/device.h"
#include "cairnn/core/error.h"

namespace cairnn {

std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::u8:
      return 1;
    case DType::u16:
      return 2;
    case DType::i64:
      return 8;
    case DType::f32:
    case DType::i32:
      break;
  }
  return 4;
}

Shape::Shape(std::initializer_list<std::int64_t> sizes) {
  if (sizes.size() > kMaxRank) throw InputError("a tensor has at most four axes");
  for (const std::int64_t size : sizes) {
    if (size < 0) throw InputError("a tensor's size cannot be " + std::to_string(size));
    sizes_[rank_++] = size;
  }
}

std::int64_t Shape::elements() const {
  std::int64_t product = 1;
  for (const std::int64_t size : *this) product *= size;
  return product;
}

Shape Shape::with_back(std::int64_t size) const { return with_size(rank_ - 1, size); }

Shape Shape::with_size(int axis, std::int64_t size) const {
  Shape changed = *this;
  changed.sizes_.at(axis) = size;
  return changed;
}

Shape Shape::with_axis(int axis, std::int64_t size) const {
  if (rank_ == kMaxRank) throw InputError("a tensor has at most four axes");
  Shape changed = with_size(axis, size);
  for (int i = axis; i < rank_; ++i) changed.sizes_[i + 1] = sizes_[i];
  ++changed.rank_;
  return changed;
}

Shape Shape::without_axis(int axis) const {
  Shape changed = *this;
  for (int i = axis; i + 1 < rank_; ++i) changed.sizes_.at(i) = sizes_[i + 1];
  changed.sizes_.at(--changed.rank_) = 0;
  return changed;
}

std::string Shape::to_string() const {
  std::string text = "[";
  for (int axis = 0; axis < rank_; ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(sizes_[axis]);
  }
  return text + "]";
}

Tensor Tensor::view(std::int64_t offset, const Shape& part) const {
  if (offset < 0 || offset + part.elements() > elements()) {
    throw InputError("view: " + part.to_string() + " at offset " + std::to_string(offset) +
                     " does not fit in " + shape.to_string());
  }
  return {as<std::byte>() + static_cast<std::size_t>(offset) * size_of(dtype), dtype, part};
}

Array::Array(Device& device, const Shape& shape, DType dtype) : tensor_{nullptr, dtype, shape} {
  // An empty array still gets an address, since a null tensor means an absent argument.
  memory_ = device.allocate(std::max<std::size_t>(tensor_.bytes(), 1));
  tensor_.data = memory_.get();
  device.compute_stream().zero(tensor_.data, tensor_.bytes());
}

}  // namespace cairnn
