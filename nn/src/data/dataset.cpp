#include <fmt/core.h>

#include "cairnn/core/error.h"
#include "cairnn/text/printable.h"
#include "data/column.h"

namespace cairnn {
namespace {

[[noreturn]] void refuse_column(std::string_view name, const std::string& fault) {
  throw InputError(fmt::format("the column '{}' {}", text::printable(name), fault));
}

std::int64_t steps_in(const DataColumn& column, std::size_t values, const std::string& where) {
  const auto count = static_cast<std::int64_t>(values);
  if (column.features >= 0 && count % column.width() == 0) return count / column.width();
  refuse_column(column.name,
                fmt::format("has {} values{}, which are no multiple of its {} features", count,
                            where, column.features));
}

template <class T>
DataColumn column_of_rows(std::string name, const std::vector<T>& values, std::int64_t features) {
  DataColumn column{std::move(name), false, features, values};
  const std::int64_t examples = steps_in(column, values.size(), "");
  while (column.examples() < examples) column.starts.push_back(column.starts.back() + 1);
  return column;
}

template <class T>
DataColumn column_of_sequences(std::string name, const std::vector<std::vector<T>>& sequences,
                               std::int64_t features) {
  DataColumn column{std::move(name), true, features};
  for (const std::vector<T>& sequence : sequences) {
    const std::string where = fmt::format(" in example {}", column.examples());
    column.starts.push_back(column.starts.back() + steps_in(column, sequence.size(), where));
  }
  auto& values = column.values.emplace<std::vector<T>>();
  values.reserve(column.starts.back() * column.width());
  for (const std::vector<T>& sequence : sequences)
    values.insert(values.end(), sequence.begin(), sequence.end());
  return column;
}

template <class T>
std::span<const T> entry_of(const DataColumn& column, std::int64_t example) {
  const auto* values = std::get_if<std::vector<T>>(&column.values);
  if (values == nullptr)
    refuse_column(column.name, column.dtype() == DType::f32 ? "holds floats" : "holds integers");
  if (example < 0 || example >= column.examples()) {
    refuse_column(column.name,
                  fmt::format("has {} examples, and so no number {}", column.examples(), example));
  }
  return std::span(*values).subspan(column.starts[example] * column.width(),
                                    column.length(example) * column.width());
}

}  // namespace

const std::shared_ptr<const DataColumn>& DataColumn::find(const Dataset& dataset,
                                                          std::string_view name) {
  for (const auto& column : dataset.columns_) {
    if (column->name == name) return column;
  }
  std::vector<std::string> names;
  for (const auto& column : dataset.columns_) names.push_back(column->name);
  refuse_column(name, "is not in the dataset, which has " +
                          (names.empty() ? "none" : text::some_names(names)));
}

Dataset& DataColumn::append(Dataset& dataset, DataColumn column) {
  for (const auto& other : dataset.columns_) {
    if (other->name == column.name) refuse_column(column.name, "is in the dataset already");
    if (other->examples() == column.examples()) continue;
    refuse_column(column.name, fmt::format("has {} examples, but '{}' has {}", column.examples(),
                                           text::printable(other->name), other->examples()));
  }
  dataset.columns_.push_back(std::make_shared<const DataColumn>(std::move(column)));
  return dataset;
}

Dataset& Dataset::add(std::string name, const std::vector<float>& values, std::int64_t features) {
  return DataColumn::append(*this, column_of_rows(std::move(name), values, features));
}

Dataset& Dataset::add(std::string name, const std::vector<std::int32_t>& values,
                      std::int64_t features) {
  return DataColumn::append(*this, column_of_rows(std::move(name), values, features));
}

Dataset& Dataset::add_sequences(std::string name, const std::vector<std::vector<float>>& sequences,
                                std::int64_t features) {
  return DataColumn::append(*this, column_of_sequences(std::move(name), sequences, features));
}

Dataset& Dataset::add_sequences(std::string name,
                                const std::vector<std::vector<std::int32_t>>& sequences,
                                std::int64_t features) {
  return DataColumn::append(*this, column_of_sequences(std::move(name), sequences, features));
}

std::int64_t Dataset::size() const { return columns_.empty() ? 0 : columns_.front()->examples(); }

std::span<const float> Dataset::floats(std::string_view column, std::int64_t example) const {
  return entry_of<float>(*DataColumn::find(*this, column), example);
}

std::span<const std::int32_t> Dataset::integers(std::string_view column,
                                                std::int64_t example) const {
  return entry_of<std::int32_t>(*DataColumn::find(*this, column), example);
}

}  // namespace cairnn
