#pragma once

#include <string>

#include "foreign/pytorch/torch_leaves.h"

namespace cairnn::ckpt {

/// A shared container counts each time that it is reached.
inline constexpr std::uint64_t kMaxPickleVisits = 20'000'000;

/// Adds every value of a saved object to `leaves`, below `path`. Keys, indexes and attributes are
/// joined by "/", and a module's tensors have their state_dict names. What is no number or string,
/// such as None or an object's class, is text in angle brackets. The leaves point into the pickle,
/// which was read from `pickled`. Throws Malformed or Unsupported.
void flatten_torch_object(pickle::Value root, const Bytes& pickled, const std::string& path,
                          TorchLeaves& leaves);

}  // namespace cairnn::ckpt
