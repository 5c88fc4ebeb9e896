#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cairnn/ckpt/mirror.h"
#include "cairnn/ckpt/restore.h"
#include "cairnn/core/device.h"
#include "cairnn/nn/model.h"
#include "cairnn/nn/observer.h"

// An option at 0 is off, unless it says otherwise. Any but the seed and the optimizer's method may
// change when a run resumes.
namespace cairnn {

enum class Schedule {
  constant,
  epoch,    ///< times decay_rate after each epoch
  plateau,  ///< times decay_rate after each validation that is not the best so far
  cosine,   ///< down to 0 at the end of the last epoch
};

enum class Optimizer { adam, sgd };

/// Gradients are averaged over a step, clipped by their global norm, and given to the optimizer.
struct OptimizerOptions {
  double learning_rate = 0.002;
  double max_grad_norm = 5;
  double weight_decay = 0;  ///< decoupled, as in AdamW
  double ema_decay = 0;     ///< averaged weights, which validation then uses
  Schedule schedule = Schedule::constant;
  double decay_rate = 0.95;
  std::int64_t warmup_steps = 0;
  std::int64_t update_cycle = 1;  ///< batches in a step
  /// A resumed run drops the decay that the plateau schedule has applied so far.
  bool reset_decay = false;
  Optimizer method = Optimizer::adam;
  double beta1 = 0.9;  ///< these three are Adam's
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double momentum = 0;  ///< SGD's, as in torch.optim.SGD
  /// Parameters that stay as they are. Each is a path, such as "rnn/bias_ih_l0", or a module's.
  std::vector<std::string> frozen = {};
};

/// Each validation and each stop is saved, in the background.
struct CheckpointOptions {
  /// The run folder, which is resumed if it has checkpoints. Empty writes no file at all.
  std::filesystem::path folder;
  int max_to_keep = 5;  ///< 0 keeps all
  int best_checkpoints = 1;
  std::int64_t keep_every = 0;  ///< the end of every Nth epoch is never pruned
  std::int64_t save_every = 0;  ///< steps
  double save_interval = 600;   ///< seconds
  ckpt::RestoreMode restore = ckpt::RestoreMode::backup;
  /// In percent. In place of save_interval, it saves as often as adds at most this much time.
  double save_overhead = 0;
  /// Gets each checkpoint and the curves, and gives the run back to an empty or stale folder.
  ckpt::MirrorOptions mirror = {};
};

struct TrainerOptions {
  std::int64_t epochs = 1;
  std::uint64_t seed = 0;
  std::int64_t validations_per_epoch = 1;
  std::int64_t patience = 0;  ///< ends the run after this many validations without a new best
  std::optional<std::int64_t> max_steps;  ///< stops after this global step
  double max_time = 0;                    ///< stops after this many seconds
  std::int64_t progress_freq = 100;       ///< steps between the points of the training curves
  OptimizerOptions optimizer;
  CheckpointOptions checkpoints;
  MetricOptions metrics;
  HostOptions host;
  double max_loss = 0;  ///< a higher loss counts as not finite
  /// A new run starts from these values in place of the seed's. They are of the same model.
  const Session* initial_values = nullptr;
};

struct TrainResult {
  bool finished = false;  ///< false after a stop, from which the run can go on
  int signal = 0;         ///< the one that stopped it, if any
  std::int64_t step = 0;
  std::optional<double> best_valid_ppl;  ///< best_score, where the metric is "perplexity"
  std::string best_metric;
  std::optional<double> best_score;

  int exit_code() const { return signal == 0 ? 0 : 128 + signal; }
};

/// Trains any model on any source, alone or as one of several replicas, with checkpoints, exact
/// resume, and curves in the run folder. Failures are thrown as Error.
class Trainer {
 public:
  /// The arguments must outlive the trainer. `validation` may be null. It takes the folder's lock
  /// and restores the newest whole checkpoint.
  Trainer(Runtime& runtime, const Model& model, BatchSource& training, BatchSource* validation,
          const TrainerOptions& options);
  ~Trainer();

  /// Returns once the last checkpoint is durable. Meanwhile it handles signals as a SignalScope
  /// does, unless the host options say not to. Throws if the loss stays non-finite, the last save
  /// fails or does not reach the mirror, or the run folder is deleted, moved or replaced.
  TrainResult run();

  /// The values that validation scores: the averaged ones if there are any, or else the trained.
  const Session& session() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cairnn
