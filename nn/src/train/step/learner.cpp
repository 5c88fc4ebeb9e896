#include "train/step/learner.h"

#include <fmt/core.h>

#include "cairnn/core/error.h"

namespace cairnn::train {
namespace {

Session initial_session(Device& device, const Model& model, const TrainerOptions& options) {
  Session session(device, model, options.seed);
  const std::vector<std::string> names = session.parameter_names();
  if (names.empty()) throw InputError("the model has no parameters to train");
  if (options.initial_values == nullptr) return session;
  if (options.initial_values->parameter_names() != names) {
    throw InputError("trainer: initial_values is a session of another model");
  }
  for (const std::string& name : names) {
    session.set_parameter(name, options.initial_values->parameter(name).values);
  }
  return session;
}

StreamRange own_streams(const ReplicaGroup& replicas, const BatchSource& source) {
  if (source.streams() > 0 && source.streams() < replicas.size()) {
    throw SharedInputError(
        fmt::format("there are {} replicas but only {} streams, and each replica needs one; raise "
                    "the batch size or start fewer replicas",
                    replicas.size(), source.streams()));
  }
  return replicas.share(source.streams());
}

}  // namespace

Learner::Learner(Device& device, const ReplicaGroup& replicas, const Model& model,
                 BatchSource& source, const TrainerOptions& options)
    : device_(device),
      replicas_(replicas),
      source_(source),
      trained_(initial_session(device, model, options)),
      averaged_(options.optimizer.ema_decay > 0 ? std::optional(SessionState::zeros(device, model))
                                                : std::nullopt),
      adam_(device, weights(), averaged_ ? &SessionState::of(*averaged_)->weights : nullptr,
            options.optimizer),
      runner_(trained_, source, own_streams(replicas, source), recording(options),
              adam_.loss_totals()),
      collective_(replicas.make_collective(device)) {}

RecorderOptions Learner::recording(const TrainerOptions& options) {
  RecorderOptions recording{.gradients = adam_.gradients_and_tally(), .seed = options.seed};
  if (replicas_.size() > 1) {
    recording.on_gradients = [this](const Tensor& range) {
      if (last_batch_of_step_) collective_->start_all_reduce(range);
    };
  }
  return recording;
}

void Learner::accumulate(std::int64_t first_batch, std::int64_t batches, const Votes& votes) {
  if (votes != Votes{}) {
    device_.compute_stream().upload(&adam_.tally()->votes, votes.data(), sizeof votes);
  }
  runner_.zero_metric_totals();
  for (std::int64_t batch = 0; batch < batches; ++batch) {
    last_batch_of_step_ = batch + 1 == batches;
    runner_.run_next(static_cast<std::uint32_t>(first_batch + batch));
  }
  if (!collective_) return;
  if (const Tensor& totals = runner_.recorder().metric_totals()) {
    collective_->start_all_reduce(totals);
  }
  collective_->finish_all_reduces();
}

}  // namespace cairnn::train
