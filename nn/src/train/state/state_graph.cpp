#include "train/state/state_graph.h"

#include <algorithm>

#include "cairnn/core/adam_update.h"
#include "cairnn/core/phrase.h"

namespace cairnn::train {

Progress saved_progress(const ckpt::Reader& checkpoint) {
  const auto& scalars = checkpoint.scalars();
  const auto key = [](std::string_view name) { return fmt::format("{}/{}", kProgressKey, name); };
  if (!scalars.contains(key("step"))) {
    throw InputError(
        phrase("{} holds no training state, so no run can go on from it; start a new one from its "
               "weights with `init_model`",
               checkpoint.path().string()));
  }
  Progress progress;
  progress.for_each_field([&]<class T>(std::string_view name, T& value) {
    const auto found = scalars.find(key(name));
    if (found == scalars.end()) return;
    if (const T* saved = std::get_if<T>(&found->second)) value = *saved;
  });
  progress.on_restored();
  return progress;
}

StateGraph::StateGraph(Learner& learner, Progress& progress, const Tensor& carried,
                       bool carried_on_device, std::vector<StreamRange> parts)
    : learner_(learner),
      carried_(carried),
      carried_on_device_(carried_on_device),
      parts_(std::move(parts)),
      optimizer_([this](ckpt::Visitor& visitor) { visit_optimizer(visitor); }),
      trainer_([this, &progress](ckpt::Visitor& visitor) {
        visitor.child("optimizer", optimizer_);
        visitor.child("progress", progress);
        visitor.child("data", learner_.source());
        visitor.group("carried", [this](ckpt::Visitor& inner) { visit_carried(inner); },
                      {.auxiliary = true, .resizable = true});
      }) {}

ckpt::GraphView StateGraph::view() {
  return ckpt::GraphView(*SessionState::of(learner_.trained()))
      .attach("trainer", trainer_, {.file = "optimizer"});
}

void StateGraph::visit_optimizer(ckpt::Visitor& visitor) {
  Adam& adam = learner_.adam();
  const Layout& layout = learner_.layout();
  for (const Layout::Entry& entry : layout.entries()) {
    const auto part_of = [&](const Tensor& flat) {
      return device_ref(flat.view(entry.offset, entry.parameter->shape));
    };
    const ckpt::TensorRef weight = part_of(learner_.weights().values.tensor());
    visitor.slot(weight, adam.is_sgd() ? kMomentumSlot : "m", part_of(adam.first_moment()));
    if (!adam.is_sgd()) visitor.slot(weight, "v", part_of(adam.second_moment()));
    if (adam.average() != nullptr)
      visitor.average(weight, part_of(adam.average()->values.tensor()));
  }
  StepState* state = adam.state();
  const auto field = [&](std::string_view name, void* address, ckpt::DType dtype) {
    visitor.tensor(name, {address, dtype, {}, true});
  };
  field("updates", &state->updates, ckpt::DType::i64);
  field("skipped", &state->skipped, ckpt::DType::i64);
  field("loss_sum", &state->loss_sum, ckpt::DType::f64);
  field("loss_count", &state->loss_count, ckpt::DType::f64);
  field("learning_rate", &state->learning_rate, ckpt::DType::f32);
  visitor.scalar("rate_scale", &adam.rate_scale());
}

void StateGraph::visit_carried(ckpt::Visitor& visitor) {
  const Layout& layout = learner_.layout();
  const std::int64_t per_stream = layout.carried_per_stream();
  for (const Layout::StateEntry& entry : layout.states()) {
    std::vector<ckpt::Slice> slices;
    for (const StreamRange& part : parts_) {
      const Tensor flat = carried_.view(part.first * per_stream, {part.count * per_stream});
      ckpt::TensorRef slice = device_ref(layout.view(flat, *entry.state, part.count));
      slice.on_device = carried_on_device_;
      slices.push_back({slice, {0, part.first, 0}, fmt::format("replica-{}", slices.size())});
    }
    std::string name = entry.path;
    std::ranges::replace(name, '/', '.');
    visitor.partitioned(name,
                        {entry.state->layers, learner_.source().streams(), entry.state->width},
                        std::move(slices));
  }
}

}  // namespace cairnn::train
