#include "cairnn/nn/trainer.h"

#include <algorithm>
#include <cmath>

#include "cairnn/ckpt/run_files.h"
#include "train/state/record.h"
#include "train/training_loop.h"

namespace cairnn {
namespace {

const TrainerOptions& checked(const TrainerOptions& options) {
  const auto at_least = [](const char* name, double value, int least) {
    if (std::isfinite(value) && value >= least) return;
    throw InputError(std::string("trainer: ") + name + " must be at least " +
                     std::to_string(least));
  };
  const OptimizerOptions& optimizer = options.optimizer;
  const CheckpointOptions& checkpoints = options.checkpoints;
  at_least("epochs", options.epochs, 0);
  at_least("validations_per_epoch", options.validations_per_epoch, 1);
  at_least("patience", options.patience, 0);
  at_least("max_steps", options.max_steps.value_or(0), 0);
  at_least("max_time", options.max_time, 0);
  at_least("max_loss", options.max_loss, 0);
  at_least("progress_freq", options.progress_freq, 1);
  at_least("learning_rate", optimizer.learning_rate, 0);
  at_least("max_grad_norm", optimizer.max_grad_norm, 0);
  at_least("weight_decay", optimizer.weight_decay, 0);
  at_least("decay_rate", optimizer.decay_rate, 0);
  at_least("warmup_steps", optimizer.warmup_steps, 0);
  at_least("update_cycle", optimizer.update_cycle, 1);
  at_least("max_to_keep", checkpoints.max_to_keep, 0);
  at_least("best_checkpoints", checkpoints.best_checkpoints, 0);
  at_least("keep_every", checkpoints.keep_every, 0);
  at_least("save_every", checkpoints.save_every, 0);
  at_least("save_interval", checkpoints.save_interval, 0);
  at_least("save_overhead", checkpoints.save_overhead, 0);
  if (checkpoints.folder.empty() && !checkpoints.mirror.destination.empty()) {
    throw InputError("trainer: a mirror needs checkpoints.folder, the run folder that it copies");
  }
  for (const auto& [name, value] : {std::pair{"ema_decay", optimizer.ema_decay},
                                    {"beta1", optimizer.beta1},
                                    {"beta2", optimizer.beta2},
                                    {"momentum", optimizer.momentum}}) {
    at_least(name, value, 0);
    if (static_cast<float>(value) >= 1)
      throw InputError(std::string("trainer: ") + name + " must be below 1");
  }
  if (!std::isnormal(static_cast<float>(optimizer.epsilon)) || optimizer.epsilon < 0) {
    throw InputError("trainer: epsilon must be above 0");
  }
  if (optimizer.momentum > 0 && optimizer.method != Optimizer::sgd) {
    throw InputError("trainer: momentum is for Optimizer::sgd; Adam's is beta1");
  }
  if (options.metrics.best.empty() && options.metrics.better != ckpt::Better::lower) {
    throw InputError("trainer: metrics.better needs metrics.best, the metric that it is about");
  }
  for (const DerivedMetric& metric : options.metrics.derived) {
    if (!metric.compute)
      throw InputError("trainer: the metric " + metric.name + " has no function");
  }
  if (std::ranges::count(options.host.observers, nullptr) > 0) {
    throw InputError("trainer: an observer is null");
  }
  return options;
}

}  // namespace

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
    : state_(std::make_unique<State>(runtime.control.get(), checked(options).host)) {
  State& state = *state_;
  const CheckpointOptions& checkpoints = options.checkpoints;
  const bool has_store = state.replicas.is_root() && !checkpoints.folder.empty();
  std::optional<ckpt::Reader> latest;
  const auto open_store = [&] {
    if (ckpt::is_checkpoint_folder(checkpoints.folder)) {
      throw InputError(checkpoints.folder.string() +
                       " is a checkpoint or a folder of them, but a trainer needs a run folder");
    }
    ckpt::MirrorOptions mirror = checkpoints.mirror;
    mirror.poll = [&replicas = state.replicas, own = mirror.poll] {
      if (own) own();
      replicas.keep_others_waiting();
    };
    state.store.emplace(checkpoints.folder, state.console.warner(), std::move(mirror));
    latest = state.store->manager().open_latest(checkpoints.restore);
  };
  // A checkpoint says how to plan the model, but a model that is refused must leave no new folder.
  state.replicas.together([&] {
    std::error_code unknown;
    const bool may_have_run = std::filesystem::exists(checkpoints.folder, unknown) ||
                              !checkpoints.mirror.destination.empty();
    if (has_store && may_have_run) open_store();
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

TrainResult Trainer::run() {
  TrainResult result = state_->loop->run();
  // The other replicas do not wait, since the mirror's timeout may be longer than their deadline.
  if (state_->store) state_->store->manager().wait_for_mirror();
  return result;
}

const Session& Trainer::session() const { return state_->loop->learner().scored(); }

}  // namespace cairnn
