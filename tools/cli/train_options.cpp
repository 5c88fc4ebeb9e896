#include "cli/train_options.h"

namespace cairnn::cli {
namespace {

Schedule schedule_of(const std::string& name) {
  if (name == "epoch") return Schedule::epoch;
  if (name == "plateau") return Schedule::plateau;
  return name == "cosine" ? Schedule::cosine : Schedule::constant;
}

}  // namespace

lm::ModelShape model_shape(const TrainSettings& settings, std::int64_t vocab_size) {
  return {lm::parse_cell(settings.model).value(), vocab_size, settings.embedding_size,
          settings.hidden_size, settings.num_layers};
}

lm::Dropouts model_dropouts(const TrainSettings& settings) {
  return {settings.dropout, settings.input_dropout, settings.weight_dropout};
}

ckpt::RestoreMode restore_mode(const TrainSettings& settings) {
  if (settings.restore == "strict") return ckpt::RestoreMode::strict;
  return settings.restore == "partial" ? ckpt::RestoreMode::partial : ckpt::RestoreMode::backup;
}

TrainerOptions trainer_options(const TrainSettings& settings) {
  return {.epochs = settings.num_epochs,
          .seed = static_cast<std::uint64_t>(settings.seed),
          .validations_per_epoch = settings.n_save,
          .patience = settings.patience,
          .max_steps = settings.max_steps,
          .max_time = settings.max_time.value_or(0),
          .progress_freq = settings.progress_freq,
          .optimizer = {.learning_rate = settings.learning_rate,
                        .max_grad_norm = settings.max_grad_norm,
                        .weight_decay = settings.weight_decay,
                        .ema_decay = settings.ema_decay,
                        .schedule = schedule_of(settings.lr_schedule),
                        .decay_rate = settings.decay_rate,
                        .warmup_steps = settings.warmup_steps,
                        .update_cycle = settings.update_cycle,
                        .reset_decay = settings.reset_decay},
          .checkpoints = {.folder = settings.output_dir,
                          .max_to_keep = settings.max_to_keep,
                          .best_checkpoints = settings.best_checkpoints,
                          .keep_every = settings.keep_every,
                          .save_every = settings.save_every,
                          .save_interval = settings.save_interval,
                          .restore = restore_mode(settings)}};
}

}  // namespace cairnn::cli
