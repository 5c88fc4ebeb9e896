#include "cairnn/nn/module.h"

#include <algorithm>

#include "cairnn/core/error.h"

namespace cairnn {

const Parameter& Module::add_parameter(std::string name, const Shape& shape, Init init) {
  require_unused(name);
  if (shape.rank() == 0 || shape.elements() == 0) {
    throw InputError("parameter '" + name + "' cannot have the shape " + shape.to_string());
  }
  return parameters_.emplace_back(Parameter{std::move(name), shape, init});
}

const CarriedState& Module::add_state(std::string name, std::int64_t layers, std::int64_t width) {
  require_unused(name);
  if (layers < 1 || width < 1) {
    throw InputError("state '" + name + "' needs at least one layer and one unit");
  }
  return states_.emplace_back(CarriedState{std::move(name), layers, width});
}

void Module::require_unused(const std::string& name) const {
  const auto has_name = [&](const auto& member) { return member.name == name; };
  if (std::ranges::any_of(parameters_, has_name) || std::ranges::any_of(states_, has_name) ||
      std::ranges::any_of(children_, has_name)) {
    throw InputError("a module has two members named '" + name + "'");
  }
}

}  // namespace cairnn
