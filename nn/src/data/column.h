#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "cairnn/nn/dataset.h"

namespace cairnn {

/// All examples' steps, end to end. A column that is no sequence has one for each.
struct DataColumn {
  using List = std::vector<std::shared_ptr<const DataColumn>>;

  static const List& all_of(const Dataset& dataset) { return dataset.columns_; }
  /// Throws InputError, with the names that there are.
  static const std::shared_ptr<const DataColumn>& find(const Dataset& dataset,
                                                       std::string_view name);
  /// Throws InputError if it does not fit beside the others.
  static Dataset& append(Dataset& dataset, DataColumn column);

  DType dtype() const { return values.index() == 0 ? DType::f32 : DType::i32; }
  std::int64_t width() const { return std::max<std::int64_t>(features, 1); }
  std::int64_t examples() const { return std::ssize(starts) - 1; }
  std::int64_t length(std::int64_t example) const { return starts[example + 1] - starts[example]; }
  std::span<const std::byte> bytes() const {
    return std::visit(
        [](const auto& all) { return std::span<const std::byte>(std::as_bytes(std::span(all))); },
        values);
  }

  std::string name;
  bool is_sequence = false;
  std::int64_t features = 0;
  std::variant<std::vector<float>, std::vector<std::int32_t>> values;
  std::vector<std::int64_t> starts{0};  ///< each example's first step, and then the end
};

}  // namespace cairnn
