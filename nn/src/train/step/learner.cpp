#include "train/step/learner.h"

#include <fmt/core.h>

#include "cairnn/core/error.h"
#include "cairnn/text/printable.h"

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

std::set<const Parameter*> frozen_parameters(const Layout& layout,
                                             const OptimizerOptions& options) {
  std::set<const Parameter*> frozen;
  std::vector<std::string> all;
  for (const Layout::Entry& entry : layout.entries()) all.push_back(entry.path);
  for (const std::string& path : options.frozen) {
    bool is_known = false;
    for (const Layout::Entry& entry : layout.entries()) {
      if (entry.path != path && !entry.path.starts_with(path + "/")) continue;
      frozen.insert(entry.parameter);
      is_known = true;
    }
    if (is_known) continue;
    throw SharedInputError(fmt::format("trainer: '{}' is to be frozen, but the model has only {}",
                                       text::printable(path), text::some_names(all)));
  }
  if (frozen.size() == all.size()) throw SharedInputError("trainer: all parameters are frozen");
  return frozen;
}

/// As AdamUpdate::frozen. The layout starts each parameter at a multiple of the grain.
std::vector<std::uint8_t> frozen_marks(const Layout& layout, const OptimizerOptions& options) {
  constexpr std::int64_t kGrain = AdamUpdate::kFrozenGrain;
  std::vector<std::uint8_t> marks(options.frozen.empty() ? 0 : layout.elements() / kGrain);
  for (const Parameter* parameter : frozen_parameters(layout, options)) {
    const Layout::Entry& entry = layout.entry(*parameter);
    std::fill(marks.begin() + entry.offset / kGrain, marks.begin() + entry.end / kGrain, 1);
  }
  return marks;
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
            options.optimizer, frozen_marks(layout(), options.optimizer)),
      runner_(trained_, source, own_streams(replicas, source), recording(options),
              adam_.loss_totals()),
      collective_(replicas.make_collective(device)) {}

RecorderOptions Learner::recording(const TrainerOptions& options) {
  RecorderOptions recording{.gradients = adam_.gradients_and_tally(),
                            .seed = options.seed,
                            .frozen = frozen_parameters(layout(), options.optimizer)};
  if (replicas_.size() > 1) {
    recording.on_gradients = [this](const Tensor& range) {
      if (last_batch_of_step_) collective_->start_all_reduce(range);
    };
    recording.sum_over_replicas = [this](const Tensor& values) {
      collective_->start_all_reduce(values);
      collective_->finish_all_reduces();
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
