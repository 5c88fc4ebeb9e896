#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>
#include <utility>

#include "base/numbers.h"
#include "base/text.h"
#include "cairnn/ckpt/transform.h"
#include "transform/other_parts.h"

namespace cairnn::ckpt {
namespace {

Difference compare_values(const std::string& key, const HostTensor& a, const HostTensor& b) {
  Difference difference{key};
  const bool has_elements = std::ranges::count(a.shape, 0) == 0;
  if (a.dtype == DType::opaque && has_elements && a.bytes.empty() && b.bytes.empty()) {
    return {.key = key, .mismatch = "not compared: its type is unsupported", .left_out = true};
  }
  if (a.bytes == b.bytes) return difference;
  if (dtype_bits(a.dtype) < 8) return {key, "the bytes differ"};
  const std::size_t width = dtype_bits(a.dtype) / 8;
  for (std::size_t at = 0; at < a.bytes.size(); at += width) {
    if (std::memcmp(&a.bytes[at], &b.bytes[at], width) == 0) continue;
    ++difference.elements;
    if (!has_doubles(a.dtype)) continue;
    const double gap =
        std::abs(element_value(a.dtype, &a.bytes[at]) - element_value(b.dtype, &b.bytes[at]));
    difference.largest = std::isnan(gap) ? std::numeric_limits<double>::infinity()
                                         : std::max(difference.largest, gap);
  }
  return difference;
}

std::set<std::string> tensor_names(const Reader& first, const Reader& second) {
  std::set<std::string> names;
  for (const Reader* checkpoint : {&first, &second}) {
    for (const TensorInfo& tensor : checkpoint->tensors()) names.insert(tensor.key);
    for (const auto& [name, key] : checkpoint->ties()) names.insert(name);
  }
  return names;
}

/// By name. An unsupported entry that is among the tensors too can still be compared by its bytes.
std::map<std::string, Difference> not_comparable(const Reader& first, const Reader& second) {
  std::map<std::string, Difference> found;
  for (const Reader* checkpoint : {&first, &second}) {
    for (const LeftOut& one : checkpoint->left_out()) {
      const TensorInfo* listed = checkpoint->find(one.name);
      if (!one.may_hold_tensors || (listed != nullptr && dtype_bits(listed->dtype) == 0)) continue;
      found.emplace(
          one.name,
          Difference{.key = one.name, .mismatch = "not compared: " + one.reason, .left_out = true});
    }
  }
  return found;
}

/// Two unsupported types can have the same bytes, and only the reasons tell them apart.
std::map<std::string, std::string> reasons_by_name(const Reader& checkpoint) {
  std::map<std::string, std::string> reasons;
  for (const LeftOut& one : checkpoint.left_out()) reasons.emplace(one.name, one.reason);
  return reasons;
}

std::string scalar_text(const Scalar& scalar) {
  constexpr std::size_t kLongest = 60;
  if (const auto* whole = std::get_if<std::int64_t>(&scalar)) return std::to_string(*whole);
  if (const auto* real = std::get_if<double>(&scalar)) return fmt::format("{:#}", *real);
  const auto* list = std::get_if<Shape>(&scalar);
  const std::string text = list ? shape_text(*list) : json_quoted(std::get<std::string>(scalar));
  return text.size() <= kLongest ? text : list ? "a long list" : "a long text";
}

/// NaN equals itself, as in a tensor.
bool same_bits(const Scalar& a, const Scalar& b) {
  const auto *x = std::get_if<double>(&a), *y = std::get_if<double>(&b);
  return x && y ? std::bit_cast<std::uint64_t>(*x) == std::bit_cast<std::uint64_t>(*y) : a == b;
}

/// With our manifest's own step and metric, which a foreign file has among its scalars.
std::map<std::string, Scalar> metadata_of(const Reader& checkpoint) {
  std::map<std::string, Scalar> metadata = checkpoint.scalars();
  if (checkpoint.format() != "cairnn") return metadata;
  if (const auto step = checkpoint.step()) metadata.emplace("step", *step);
  if (const auto metric = checkpoint.metric()) metadata.emplace("metric", *metric);
  return metadata;
}

}  // namespace

std::vector<Difference> diff(const Reader& first, const Reader& second) {
  std::map<std::string, Difference> unknown = not_comparable(first, second);
  auto first_reasons = reasons_by_name(first), second_reasons = reasons_by_name(second);
  const std::set<std::string> names = tensor_names(first, second);
  std::vector<Difference> differences;
  for (const std::string& key : names) {
    const TensorInfo* a = first.find(key);
    const TensorInfo* b = second.find(key);
    if (a == nullptr || b == nullptr) {
      if (unknown.contains(key)) continue;
      differences.push_back({key, a ? "only in the first" : "only in the second"});
    } else if (a->dtype != b->dtype || a->shape != b->shape) {
      differences.push_back({key, type_and_shape(*a) + " against " + type_and_shape(*b)});
    } else if (a->dtype == DType::opaque && first_reasons[key] != second_reasons[key]) {
      differences.push_back({key, first_reasons[key] + ", against " + second_reasons[key]});
    } else {
      Difference found = compare_values(key, first.load(key), second.load(key));
      if (found.elements > 0 || !found.mismatch.empty()) differences.push_back(std::move(found));
    }
  }
  if (names.empty() && unknown.empty()) {
    differences.push_back({.mismatch = "neither holds any tensor to compare", .left_out = true});
  }
  for (auto& entry : unknown) differences.push_back(std::move(entry.second));
  std::stable_sort(differences.begin(), differences.end(), [](const auto& a, const auto& b) {
    return std::pair(!a.mismatch.empty(), a.largest) > std::pair(!b.mismatch.empty(), b.largest);
  });
  return differences;
}

std::vector<Difference> diff_metadata(const Reader& first, const Reader& second) {
  std::vector<Difference> differences;
  const auto a = metadata_of(first), b = metadata_of(second);
  for (const auto& [key, value] : a) {
    const auto other = b.find(key);
    if (other == b.end()) {
      differences.push_back({key, "only in the first"});
    } else if (!same_bits(value, other->second)) {
      differences.push_back({key, scalar_text(value) + " against " + scalar_text(other->second)});
    }
  }
  for (const auto& [key, value] : b) {
    if (!a.contains(key)) differences.push_back({key, "only in the second"});
  }
  for (const std::string& name : first.side_files()) {
    const std::optional<std::string> other = second.side_file(name);
    if (other == first.side_file(name)) continue;
    differences.push_back({name, other ? "the files differ" : "only in the first"});
  }
  for (const std::string& name : second.side_files()) {
    if (std::ranges::count(first.side_files(), name) > 0) continue;
    differences.push_back({name, "only in the second"});
  }
  // Those that both have say more, and a report may be cut short.
  std::stable_partition(differences.begin(), differences.end(),
                        [](const Difference& one) { return !one.mismatch.starts_with("only in"); });
  return differences;
}

}  // namespace cairnn::ckpt
