// What diff, average and convert need to know of the parts of a checkpoint that they do not use.

#pragma once

#include <set>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"

namespace cairnn::ckpt {

/// The reader's own list, and each entry that is not numbers: text, or of an unsupported type.
inline std::vector<LeftOut> not_numbers(const Reader& checkpoint) {
  std::vector<LeftOut> found = checkpoint.left_out();
  std::set<std::string_view> explained;
  for (const LeftOut& one : checkpoint.left_out()) explained.insert(one.name);
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    if (dtype_bits(tensor.dtype) > 0 || explained.contains(tensor.key)) continue;
    found.push_back({tensor.key, tensor.dtype == DType::string ? "unsupported: a tensor of strings"
                                                               : "unsupported: its type"});
  }
  return found;
}

}  // namespace cairnn::ckpt
