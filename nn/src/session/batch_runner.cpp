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
  options.may_be_short = dynamic_cast<const FieldSource*>(&source) != nullptr;
  return {session.device, session.layout, session.weights, std::move(options)};
}

std::vector<Field> fields_of(const BatchSource& source) {
  if (const auto* named = dynamic_cast<const FieldSource*>(&source)) return named->fields();
  const bool has_ids = source.features() == 0;
  return {{"inputs", has_ids ? DType::i32 : DType::f32, source.steps(),
           has_ids ? Shape{} : Shape{source.features()}},
          {"targets", DType::i32, source.steps()}};
}

}  // namespace

BatchRunner::BatchRunner(const Session& session, BatchSource& source, StreamRange mine,
                         RecorderOptions options, const Tensor& totals)
    : source_(source),
      field_source_(dynamic_cast<FieldSource*>(&source)),
      mine_(mine),
      recorder_(make_recorder(*SessionState::of(session), source, mine, std::move(options))),
      inputs_(recorder_, fields_of(source)) {
  const auto* model = dynamic_cast<const Model*>(&SessionState::of(session)->layout.root());
  if (model == nullptr) throw InputError("the session's module is no Model, so it has no loss");
  Tape tape = recorder_.tape();
  recorder_.finish(model->forward(tape, recorder_.batch()), totals);
}

void BatchRunner::start_epoch() {
  source_.start_epoch();
  recorder_.zero_carried();
}

void BatchRunner::run_next(std::uint32_t batch_count) {
  if (field_source_ != nullptr) {
    inputs_.upload(field_source_->fill(mine_, inputs_.host()));
    if (!field_source_->continues_streams()) recorder_.zero_carried();
  } else {
    source_.next(recorder_.device(), mine_, recorder_.value(inputs_.vars()[0]),
                 recorder_.value(inputs_.vars()[1]));
    // Looking at a GPU's batch stalls it, so only its first is checked.
    if (recorder_.device().is_host() || !has_checked_ids_) inputs_.check_on_device();
    has_checked_ids_ = true;
  }
  recorder_.run(batch_count);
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
  forget();
}

void Evaluator::forget() {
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
  return complete(metrics_);
}

}  // namespace cairnn
