#include "import/weight_reader.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "cairnn/core/phrase.h"
#include "cairnn/text/printable.h"

namespace cairnn::lm {
namespace {

template <class Number>
std::optional<std::string> why_not_finite(std::span<const Number> values) {
  const auto is_unfit = [](Number value) {
    return !(std::abs(value) <= std::numeric_limits<float>::max());
  };
  const auto first = std::ranges::find_if(values, is_unfit);
  if (first == values.end()) return {};
  return fmt::format("{} of {} values, such as {}{}", std::ranges::count_if(values, is_unfit),
                     values.size(), std::isnan(*first) ? "NaN" : fmt::to_string(*first),
                     std::isfinite(*first) ? ", which overflows F32" : "");
}

std::string list_faults(const std::map<std::string, std::string>& faults) {
  std::vector<std::string> entries;
  entries.reserve(faults.size());
  for (const auto& [key, fault] : faults) entries.push_back(fmt::format("{} ({})", key, fault));
  return text::some_names(std::move(entries));
}

}  // namespace

std::vector<float> WeightReader::read(const std::string& key, Faults& faults) const {
  using ckpt::DType;
  const DType dtype = checkpoint_.tensor(key).dtype;
  if (dtype != DType::f32 && dtype != DType::f64 && dtype != DType::f16 && dtype != DType::bf16) {
    throw InputError(
        fmt::format("{}: {} is {}, but a model's weights must be F32, F64, F16 or BF16",
                    checkpoint_.path().string(), key, ckpt::dtype_name(dtype)));
  }
  std::vector<float> values(ckpt::byte_size(DType::u8, checkpoint_.tensor(key).shape));
  std::optional<std::string> fault;
  if (dtype == DType::f32) {
    const std::pair<std::string, void*> target(key, values.data());
    checkpoint_.load_into({&target, 1});
    fault = why_not_finite<float>(values);
  } else {
    const std::vector<double> exact = checkpoint_.load(key).to_doubles();
    fault = why_not_finite<double>(exact);
    if (!fault) std::ranges::copy(exact, values.begin());
  }
  if (fault) faults[key] = *fault;
  return values;
}

void WeightReader::check(const std::string& name, std::span<const float> values) {
  if (const auto fault = why_not_finite(values)) bad_weights_.emplace(name, *fault);
}

void WeightReader::require_finite(const std::string& way_out) const {
  const std::string origin = checkpoint_.path().string();
  if (!bad_weights_.empty()) {
    throw NonFiniteWeights(fmt::format("{} has non-finite weights: {}; {}", origin,
                                       list_faults(bad_weights_), way_out));
  }
  if (!bad_moments_.empty()) {
    throw NonFiniteWeights(phrase(
        "{} has non-finite state of Adam's: {}; give it as `init_model` with `weights_only`, or {}",
        origin, list_faults(bad_moments_), way_out));
  }
}

}  // namespace cairnn::lm
