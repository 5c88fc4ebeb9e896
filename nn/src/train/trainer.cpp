#include "cairnn/nn/trainer.h"

#include "cairnn/ckpt/run_files.h"
#include "train/options.h"
#include "train/state/record.h"
#include "train/training_loop.h"

namespace cairnn {

struct Trainer::State {
  State(Control* control, const HostOptions& host)
      : replicas(control), console(train::make_console(host, replicas.is_root())) {}

  train::ReplicaGroup replicas;
  logs::Console console;
  std::optional<train::RunStore> store;
  std::optional<train::TrainingLoop> loop;
};

Trainer::Trainer(Runtime& runtime, const Model& model, BatchSource& training,
                 BatchSource* validation, const TrainerOptions& options)
    : state_(std::make_unique<State>(runtime.control.get(), train::checked(options).host)) {
  State& state = *state_;
  const CheckpointOptions& checkpoints = options.checkpoints;
  const bool has_store = state.replicas.is_root() && !checkpoints.folder.empty();
  std::optional<ckpt::Reader> latest;
  const auto open_store = [&] {
    if (ckpt::is_checkpoint_folder(checkpoints.folder)) {
      throw InputError(checkpoints.folder.string() +
                       " is a checkpoint or a folder of them, but a trainer needs a run folder");
    }
    state.store.emplace(checkpoints.folder, state.console.warner());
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

const Session& Trainer::session() const { return state_->loop->learner().scored(); }

}  // namespace cairnn
