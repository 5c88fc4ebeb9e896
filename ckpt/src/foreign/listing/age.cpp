#include "foreign/listing/age.h"

#include <algorithm>
#include <string_view>

#include "base/numbers.h"
#include "base/text.h"

namespace cairnn::ckpt {
namespace {

constexpr std::string_view kStepKeys[] = {"global_step", "step",     "iteration",
                                          "iter",        "iter_num", "num_updates"};

bool is_step_key(std::string_view key) {
  return std::ranges::find(kStepKeys, key) != std::end(kStepKeys);
}

/// One level down still counts, as in "meta/epoch", but a program's settings do not.
bool records_progress(std::string_view key) {
  const std::size_t slash = key.find('/');
  if (slash != std::string_view::npos) {
    for (const std::string_view settings : {"args", "config", "cfg", "opt", "params"}) {
      if (key.substr(0, slash).ends_with(settings)) return false;
    }
  }
  const std::string_view leaf = key.substr(slash + 1);
  return is_step_key(leaf) || leaf == "epoch";
}

/// The metadata of safetensors is all text.
std::optional<double> number_in(const Scalar& scalar) {
  if (const auto* whole = std::get_if<std::int64_t>(&scalar)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&scalar)) return *real;
  const auto* text = std::get_if<std::string>(&scalar);
  return text != nullptr ? parse_number<double>(*text) : std::nullopt;
}

}  // namespace

Age::Age(const Path& name) {
  for (const Path& part : name) {
    const std::vector<Counter> more = counters_in_name(part.native());
    counters.insert(counters.end(), more.begin(), more.end());
    if (!step) step = step_in_name(part);
    series += series_of(part.native());
  }
}

void Age::note_contents(Source& source) {
  const auto note = [&](const std::string& key, std::optional<double> number) {
    if (number && *number >= 0 && *number < 1e18) recorded[key] = *number;
  };
  const Contents& contents = source.contents();
  for (const auto& [key, value] : contents.scalars) {
    if (records_progress(key)) note(key, number_in(value));
  }
  for (std::size_t i = 0; i < contents.tensors.size(); ++i) {
    const TensorInfo& tensor = contents.tensors[i];
    if (!tensor.shape.empty() || !has_doubles(tensor.dtype) || !records_progress(tensor.key))
      continue;
    note(tensor.key, source.read_number(i));
  }
  if (contents.step) step = contents.step;
  for (const std::string_view key : kStepKeys) {
    const auto found = recorded.find(std::string(key));
    if (!step && found != recorded.end()) step = static_cast<std::int64_t>(found->second);
  }
}

std::partial_ordering compare_ages(const Age& a, const Age& b) {
  bool some_less = false, some_greater = false, share_a_step = false;
  for (const auto& [key, value] : a.recorded) {
    const auto other = b.recorded.find(key);
    if (other == b.recorded.end()) continue;
    share_a_step = share_a_step || (is_step_key(key) && value > 0);
    some_less = some_less || value < other->second;
    some_greater = some_greater || value > other->second;
  }
  if (some_less && some_greater) return std::partial_ordering::unordered;
  if (some_less || some_greater) return some_greater <=> some_less;
  // Files of one step that have bare numbers are parts, such as the models of an ensemble.
  const auto is_bare = [](const Counter& each) { return each.unit == Counter::Unit::unnamed; };
  if (share_a_step && std::ranges::all_of(a.counters, is_bare) &&
      std::ranges::all_of(b.counters, is_bare)) {
    return std::partial_ordering::unordered;
  }
  if (std::ranges::equal(a.counters, b.counters, {}, &Counter::unit, &Counter::unit)) {
    const auto [first, second] =
        std::mismatch(a.counters.begin(), a.counters.end(), b.counters.begin());
    if (first != a.counters.end()) return first->value <=> second->value;
  }
  if (a.step && b.step && a.step != b.step) return *a.step <=> *b.step;
  return std::partial_ordering::unordered;
}

}  // namespace cairnn::ckpt
