#include "session/batch_runner.h"

namespace cairnn {
namespace {

Recorder make_recorder(const SessionState& session, const BatchSource& source, StreamRange mine,
                       RecorderOptions options) {
  if (source.steps() < 1 || source.streams() < 1) {
    throw InputError("a batch needs at least one step and one stream");
  }
  options.streams = mine.count;
  options.first_stream = mine.first;
  return {session.device, session.layout, session.weights, std::move(options)};
}

}  // namespace

BatchRunner::BatchRunner(const Session& session, BatchSource& source, StreamRange mine,
                         RecorderOptions options, const Tensor& totals)
    : source_(source),
      mine_(mine),
      recorder_(make_recorder(*SessionState::of(session), source, mine, std::move(options))) {
  const auto* model = dynamic_cast<const Model*>(&SessionState::of(session)->layout.root());
  if (model == nullptr) throw InputError("the session's module is no Model, so it has no loss");
  const Shape ids{source.steps(), mine.count};
  batch_.inputs = source.features() == 0
                      ? recorder_.input(ids, DType::i32)
                      : recorder_.input({ids[0], ids[1], source.features()}, DType::f32);
  batch_.targets = recorder_.input(ids, DType::i32);
  Tape tape = recorder_.tape();
  recorder_.finish(model->forward(tape, batch_), totals);
}

void BatchRunner::start_epoch() {
  source_.start_epoch();
  recorder_.zero_carried();
}

void BatchRunner::run_next(std::uint32_t batch_count) {
  source_.next(recorder_.device(), mine_, recorder_.value(batch_.inputs),
               recorder_.value(batch_.targets));
  // Looking at a GPU's batch stalls it, so only its first is checked.
  if (recorder_.device().is_host() || host_ids_.empty()) check_ids();
  recorder_.run(batch_count);
}

void BatchRunner::check_ids() {
  for (const Var& var : {batch_.inputs, batch_.targets}) {
    if (var.dtype() != DType::i32) continue;
    const Tensor& ids = recorder_.value(var);
    host_ids_.resize(ids.elements());
    recorder_.device().compute_stream().download(host_ids_.data(), ids.data, ids.bytes());
    recorder_.device().compute_stream().synchronize();
    recorder_.require_known_ids(var, host_ids_.data());
  }
}

void BatchRunner::zero_metric_totals() {
  const Tensor& totals = recorder_.metric_totals();
  if (totals) recorder_.device().compute_stream().zero(totals.data, totals.bytes());
}

void BatchRunner::add_metrics(std::span<const float> totals, Metrics& metrics) const {
  for (const std::string& name : recorder_.metric_names()) {
    metrics[name] += {totals[0], totals[1]};
    totals = totals.subspan(2);
  }
}

Evaluator::Evaluator(const Session& session, BatchSource& source, StreamRange mine)
    : device_(SessionState::of(session)->device),
      source_(source),
      totals_(device_, {2}),
      runner_(session, source, mine, {}, totals_.tensor()),
      metrics_{{kLoss, {}}} {
  for (const std::string& name : runner_.recorder().metric_names()) metrics_[name] = {};
}

void Evaluator::start() {
  runner_.start_epoch();
  for (auto& metric : metrics_) metric.second = {};
}

std::int64_t Evaluator::advance(std::int64_t batches) {
  const Tensor& totals = totals_.tensor();
  for (; batches > 0 && source_.batches_left() > 0; --batches) {
    // Batches are summed on the host, in double, so that a long source loses no digits.
    device_.compute_stream().zero(totals.data, totals.bytes());
    runner_.zero_metric_totals();
    runner_.run_next();
    const std::vector<float> loss = to_host(device_, totals).values;
    metrics_[kLoss] += {loss[0], loss[1]};
    if (const Tensor& others = runner_.recorder().metric_totals()) {
      runner_.add_metrics(to_host(device_, others).values, metrics_);
    }
  }
  return source_.batches_left();
}

std::optional<Metrics> Evaluator::finish(const std::function<bool()>& interrupted) {
  start();
  while (advance(1) > 0) {
    if (interrupted && interrupted()) return std::nullopt;
  }
  return metrics_;
}

}  // namespace cairnn
