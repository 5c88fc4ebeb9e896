#include "cairnn/nn/trainer.h"

#include "train/training_loop.h"

namespace cairnn {

struct Trainer::State {
  explicit State(Control* control)
      : replicas(control), console(replicas.is_root() ? STDERR_FILENO : -1) {}

  train::ReplicaGroup replicas;
  logs::Console console;
  std::optional<train::RunStore> store;
  std::optional<train::TrainingLoop> loop;
};

Trainer::Trainer(Runtime& runtime, const Model& model, BatchSource& training,
                 BatchSource* validation, const TrainerOptions& options)
    : state_(std::make_unique<State>(runtime.control.get())) {
  State& state = *state_;
  state.loop.emplace(*runtime.device, state.replicas, model, training, validation, options,
                     state.console);
  state.replicas.together([&] {
    if (!state.replicas.is_root() || options.checkpoints.folder.empty()) return;
    state.store.emplace(options.checkpoints.folder,
                        [&state](const std::string& text) { state.console.warn(text); });
    const auto latest = state.store->manager().open_latest(options.checkpoints.restore);
    if (latest) state.loop->restore(*latest);
  });
  state.loop->begin(state.store ? &*state.store : nullptr);
}

Trainer::~Trainer() = default;

TrainResult Trainer::run() { return state_->loop->run(); }

}  // namespace cairnn
