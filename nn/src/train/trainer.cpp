#include "cairnn/nn/trainer.h"

#include "train/options.h"
#include "train/state/tuning.h"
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
  const CheckpointOptions checkpoints = train::checked(options).checkpoints;
  const bool has_store = state.replicas.is_root() && !checkpoints.folder.empty();
  std::optional<ckpt::Reader> latest;
  const auto open_store = [&] {
    state.store.emplace(checkpoints.folder,
                        [&state](const std::string& text) { state.console.warn(text); });
    latest = state.store->manager().open_latest(checkpoints.restore);
  };
  // A checkpoint says how to plan the model, but a model that is refused must leave no new folder.
  state.replicas.together([&] {
    if (std::error_code unknown; has_store && std::filesystem::exists(checkpoints.folder, unknown))
      open_store();
  });
  train::keep_tuning(*runtime.device, state.replicas, latest ? &*latest : nullptr);
  state.loop.emplace(*runtime.device, state.replicas, model, training, validation, options,
                     state.console);
  state.replicas.together([&] {
    if (has_store && !state.store) open_store();
    if (latest) state.loop->restore(*latest);
  });
  state.loop->begin(state.store ? &*state.store : nullptr);
}

Trainer::~Trainer() = default;

TrainResult Trainer::run() { return state_->loop->run(); }

}  // namespace cairnn
