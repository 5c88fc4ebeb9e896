#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cairnn/core/tensor.h"

namespace cairnn {

enum class Init { zeros, ones, glorot_uniform };

/// Describes a trained tensor. Its values live in a Session, in one buffer with all the others.
struct Parameter {
  std::string name;
  Shape shape;
  Init init = Init::zeros;
};

/// Describes a [layers, streams, width] tensor that each stream carries from batch to batch. It is
/// zero when an epoch starts, and is saved with the replica that runs the stream.
struct CarriedState {
  std::string name;
  std::int64_t layers = 0;
  std::int64_t width = 0;
};

/// A tree of named parameters. It holds no values, so one module serves any device and batch shape.
/// A name is unique within its module, and the path of names is the tensor's key in a checkpoint.
class Module {
 public:
  struct Child {
    std::string name;
    std::unique_ptr<Module> module;
  };

  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  const std::deque<Parameter>& parameters() const { return parameters_; }
  const std::deque<CarriedState>& states() const { return states_; }
  const std::vector<Child>& children() const { return children_; }

 protected:
  /// What these return lives as long as the module. They throw InputError for a repeated name.
  const Parameter& add_parameter(std::string name, const Shape& shape, Init init);
  const CarriedState& add_state(std::string name, std::int64_t layers, std::int64_t width);

  template <class M, class... Args>
  const M& add(std::string name, Args&&... args) {
    require_unused(name);
    auto module = std::make_unique<M>(std::forward<Args>(args)...);
    const M& added = *module;
    children_.push_back({std::move(name), std::move(module)});
    return added;
  }

 private:
  void require_unused(const std::string& name) const;

  std::deque<Parameter> parameters_;
  std::deque<CarriedState> states_;
  std::vector<Child> children_;
};

}  // namespace cairnn
