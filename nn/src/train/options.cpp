#include "train/options.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "train/state/progress.h"

namespace cairnn::train {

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
  at_least("ema_decay", optimizer.ema_decay, 0);
  at_least("decay_rate", optimizer.decay_rate, 0);
  at_least("warmup_steps", optimizer.warmup_steps, 0);
  at_least("update_cycle", optimizer.update_cycle, 1);
  at_least("max_to_keep", checkpoints.max_to_keep, 0);
  at_least("best_checkpoints", checkpoints.best_checkpoints, 0);
  at_least("keep_every", checkpoints.keep_every, 0);
  at_least("save_every", checkpoints.save_every, 0);
  at_least("save_interval", checkpoints.save_interval, 0);
  if (optimizer.ema_decay >= 1) throw InputError("trainer: ema_decay must be below 1");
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

MetricOptions released_metric_options() {
  const auto from_loss = [](const Metrics& all) { return std::exp(all.at("loss").value()); };
  return {.derived = {{kReleasedMetric, from_loss}}, .unit = "chars"};
}

}  // namespace cairnn::train
