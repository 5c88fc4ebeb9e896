#include <cairnn/nn/trainer.h>

using namespace cairnn;

int use_trainer(Runtime& runtime, const Model& model, BatchSource& batches) {
  const Schedule schedules[] = {Schedule::constant, Schedule::epoch, Schedule::plateau,
                                Schedule::cosine};
  const OptimizerOptions optimizer{.learning_rate = 0.002,
                                   .max_grad_norm = 0.5,
                                   .weight_decay = 0.1,
                                   .ema_decay = 0.9,
                                   .schedule = schedules[0],
                                   .decay_rate = 0.95,
                                   .warmup_steps = 1,
                                   .update_cycle = 1};
  const CheckpointOptions checkpoints{.folder = "run",
                                      .max_to_keep = 5,
                                      .best_checkpoints = 1,
                                      .keep_every = 1,
                                      .save_every = 1,
                                      .save_interval = 0.5,
                                      .restore = ckpt::RestoreMode::backup};
  const TrainerOptions options{.epochs = 1,
                               .seed = 1,
                               .validations_per_epoch = 1,
                               .patience = 1,
                               .max_steps = std::nullopt,
                               .max_time = 0.5,
                               .progress_freq = 1,
                               .optimizer = optimizer,
                               .checkpoints = checkpoints};
  TrainResult result{.finished = true, .signal = 0, .step = 1, .best_valid_ppl = std::nullopt};
  result = Trainer(runtime, model, batches, nullptr, {}).run();
  result = Trainer(runtime, model, batches, &batches, options).run();
  return result.exit_code();
}
