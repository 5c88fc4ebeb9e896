#include <cairnn/nn/module.h>

using namespace cairnn;

struct OwnModule : Module {
  explicit OwnModule(int depth) {
    for (const Init init : {Init::zeros, Init::ones, Init::glorot_uniform}) {
      const Parameter& parameter = add_parameter("weight", {2, 3}, init);
    }
    const CarriedState& state = add_state("h", 1, 3);
    const OwnModule& child = add<OwnModule>("child", depth - 1);
  }
};

void use_module() {
  const OwnModule module(1);
  std::deque<Parameter> parameters = module.parameters();
  parameters.push_back({.name = "weight", .shape = {2, 3}, .init = Init::zeros});
  std::deque<CarriedState> states = module.states();
  states.push_back({.name = "h", .layers = 1, .width = 3});
  const std::vector<Module::Child>& children = module.children();
  const Module::Child child{.name = "child", .module = std::make_unique<Module>()};
}
