#include "transform/accounts.h"

#include <set>
#include <string_view>

namespace cairnn::ckpt {

std::vector<std::string> tied_names(const Reader& checkpoint) {
  std::vector<std::string> names;
  for (const auto& [name, value] : checkpoint.scalars()) {
    const TensorInfo* stored = checkpoint.find(name);
    if (stored != nullptr && stored->key != name) names.push_back(name);
  }
  return names;
}

std::vector<LeftOut> not_numbers(const Reader& checkpoint) {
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
