#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <span>
#include <vector>

#include "cairnn/cpu/rnn.h"

namespace cairnn::python {

/// Reads one call's DLPack capsules, which stay their owner's and must outlive it. None is an
/// absent tensor. Whatever does not fit is a RuntimeError, as in PyTorch, and the kernels never see
/// it.
class CallTensors {
 public:
  using Described = nanobind::dlpack::dltensor;

  /// Throws unless it is on the CPU and of that type.
  static const Described& describe(nanobind::handle capsule, nanobind::dlpack::dtype dtype);

  /// One that is read is copied first if it is not contiguous.
  Tensor dense(nanobind::handle capsule, bool is_written);
  /// [steps, streams, features], or if packed [rows, features].
  static cpu::Sequences sequences(nanobind::handle capsule, const Shape& shape);

  /// All elements of a contiguous tensor.
  template <class T>
  static std::span<T> elements(nanobind::handle capsule) {
    if (capsule.is_none()) return {};
    const Described& tensor = describe(capsule, nanobind::dtype<std::remove_const_t<T>>());
    return {static_cast<T*>(first_of(tensor)), contiguous_size(tensor)};
  }

 private:
  static void* first_of(const Described& tensor);
  static std::size_t contiguous_size(const Described& tensor);

  std::vector<std::vector<float>> copies_;
};

}  // namespace cairnn::python
