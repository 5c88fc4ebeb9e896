#include "session/weight_graph.h"

namespace cairnn::train {

ckpt::TensorRef device_ref(const Tensor& tensor) {
  return {tensor.data, ckpt::DType::f32, {tensor.shape.begin(), tensor.shape.end()}, true};
}

ckpt::Upload uploader(Device& device) {
  return [&device](void* to, const void* host, std::size_t bytes) {
    device.compute_stream().upload(to, host, bytes);
  };
}

void WeightGraph::visit_module(const Module& module, ckpt::Visitor& visitor) const {
  for (const Parameter& parameter : module.parameters()) {
    visitor.tensor(parameter.name, device_ref(layout_.view(values_, parameter)));
  }
  for (const Module::Child& child : module.children()) {
    visitor.group(child.name, [&](ckpt::Visitor& inner) { visit_module(*child.module, inner); });
  }
}

}  // namespace cairnn::train
