#include "graph/layout.h"

#include <algorithm>
#include <cmath>

#include "cairnn/core/error.h"
#include "graph/mix.h"

namespace cairnn {
namespace {

// A cache line, which is also enough for any vector load or tensor core.
constexpr std::int64_t kParameterAlignment = 16;

void fill_glorot(const Shape& shape, std::uint64_t key, float* values) {
  const std::int64_t count = shape.elements();
  const std::int64_t fans = shape[0] + count / shape[0];
  const double limit = std::sqrt(6.0 / static_cast<double>(fans));
  for (std::int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>((2 * unit_interval(mix(key, i)) - 1) * limit);
  }
}

}  // namespace

Layout::Layout(const Module& root) : root_(root) { collect(root, ""); }

void Layout::collect(const Module& module, const std::string& prefix) {
  for (const Parameter& parameter : module.parameters()) {
    const std::int64_t lines =
        (parameter.shape.elements() + kParameterAlignment - 1) / kParameterAlignment;
    entries_.push_back({prefix + parameter.name, &parameter, elements(),
                        elements() + lines * kParameterAlignment});
  }
  for (const CarriedState& state : module.states()) {
    states_.push_back({prefix + state.name, &state, carried_per_stream_});
    carried_per_stream_ += state.layers * state.width;
  }
  for (const Module::Child& child : module.children()) {
    collect(*child.module, prefix + child.name + "/");
  }
}

const Layout::Entry& Layout::entry(const Parameter& parameter) const {
  const auto found = std::ranges::find(entries_, &parameter, &Entry::parameter);
  if (found == entries_.end()) {
    throw InputError("parameter '" + parameter.name +
                     "' is not the model's; make its layer with add<Layer>(name, ...)");
  }
  return *found;
}

std::int64_t Layout::parameter_count() const {
  std::int64_t count = 0;
  for (const Entry& each : entries_) count += each.parameter->shape.elements();
  return count;
}

Tensor Layout::view(const Tensor& flat, const Parameter& parameter) const {
  return flat.view(entry(parameter).offset, parameter.shape);
}

Tensor Layout::view(const Tensor& flat, const CarriedState& state, std::int64_t streams) const {
  const auto found = std::ranges::find(states_, &state, &StateEntry::state);
  if (found == states_.end()) throw InputError("state '" + state.name + "' is not the model's");
  return flat.view(found->offset_per_stream * streams, {state.layers, streams, state.width});
}

std::vector<float> Layout::initial_values(std::uint64_t seed) const {
  std::vector<float> values(elements());
  for (const Entry& each : entries_) {
    const Parameter& parameter = *each.parameter;
    float* first = values.data() + each.offset;
    if (parameter.init == Init::ones) std::fill_n(first, parameter.shape.elements(), 1.0F);
    if (parameter.init != Init::glorot_uniform) continue;
    std::uint64_t key = seed;
    for (const char letter : each.path) key = mix(key, static_cast<unsigned char>(letter));
    fill_glorot(parameter.shape, key, first);
  }
  return values;
}

}  // namespace cairnn
