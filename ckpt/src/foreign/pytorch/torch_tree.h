#pragma once

#include <map>

#include "foreign/pytorch/torch_tensor.h"

namespace cairnn::ckpt {

/// A shared container counts each time that it is reached.
inline constexpr std::uint64_t kMaxPickleVisits = 20'000'000;

/// The leaves of a saved object, named by their paths. Keys, indexes and attributes are joined by
/// "/", and a module's tensors have their state_dict names.
struct TorchTree {
  std::map<std::string, TorchTensor> tensors;
  /// Numbers, short text and short lists of integers, but none from very large containers.
  std::map<std::string, Scalar> scalars;
};

/// The result points into the pickle. Throws Malformed.
TorchTree flatten_torch_object(pickle::Value root);

}  // namespace cairnn::ckpt
