#include "train/step/learner.h"

#include <fmt/core.h>

#include "cairnn/core/error.h"

namespace cairnn::train {
namespace {

Weights initial_weights(Device& device, const Layout& layout, std::uint64_t seed) {
  if (layout.entries().empty()) throw InputError("the model has no parameters to train");
  Weights weights{.values = Array(device, {layout.elements()})};
  const Tensor& values = weights.values.tensor();
  device.compute_stream().upload(values.data, layout.initial_values(seed).data(), values.bytes());
  return weights;
}

StreamRange own_streams(const ReplicaGroup& replicas, const BatchSource& source) {
  if (source.steps() < 1 || source.streams() < 1) {
    throw InputError("a batch needs at least one step and one stream");
  }
  if (source.streams() < replicas.size()) {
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
      layout_(model),
      weights_(initial_weights(device, layout_, options.seed)),
      adam_(device, weights_, options.optimizer),
      runner_(device, model, layout_, weights_, source, own_streams(replicas, source),
              recording(options), adam_.loss_totals()),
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
  for (std::int64_t batch = 0; batch < batches; ++batch) {
    last_batch_of_step_ = batch + 1 == batches;
    runner_.run_next(static_cast<std::uint32_t>(first_batch + batch));
  }
  if (collective_) collective_->finish_all_reduces();
}

}  // namespace cairnn::train
