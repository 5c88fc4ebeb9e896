#include "session/batch_runner.h"

#include <array>
#include <cmath>

namespace cairnn::train {
namespace {

RecorderOptions with_streams(RecorderOptions options, StreamRange mine) {
  options.streams = mine.count;
  options.first_stream = mine.first;
  return options;
}

}  // namespace

BatchRunner::BatchRunner(Device& device, const Model& model, const Layout& layout,
                         const Weights& weights, BatchSource& source, StreamRange mine,
                         RecorderOptions options, const Tensor& totals)
    : source_(source),
      mine_(mine),
      recorder_(device, layout, weights, with_streams(std::move(options), mine)) {
  const Shape ids{source.steps(), mine.count};
  batch_.inputs = source.features() == 0
                      ? recorder_.input(ids, DType::i32)
                      : recorder_.input({ids[0], ids[1], source.features()}, DType::f32);
  batch_.targets = recorder_.input(ids, DType::i32);
  Tape tape = recorder_.tape();
  recorder_.finish(model.forward(tape, batch_), totals);
}

void BatchRunner::start_epoch() {
  source_.start_epoch();
  recorder_.zero_carried();
}

void BatchRunner::run_next(std::uint32_t batch_count) {
  source_.next(recorder_.device(), mine_, recorder_.value(batch_.inputs),
               recorder_.value(batch_.targets));
  recorder_.run(batch_count);
}

double Score::perplexity() const { return std::exp(loss()); }

Evaluator::Evaluator(Device& device, const Model& model, const Layout& layout,
                     const Weights& weights, BatchSource& source, StreamRange mine)
    : stream_(device.compute_stream()),
      source_(source),
      totals_(device, {2}),
      runner_(device, model, layout, weights, source, mine, {}, totals_.tensor()) {}

void Evaluator::start() {
  runner_.start_epoch();
  score_ = {};
}

std::int64_t Evaluator::advance(std::int64_t batches) {
  const Tensor& totals = totals_.tensor();
  for (; batches > 0 && source_.batches_left() > 0; --batches) {
    // Batches are summed on the host, in double, so that a long text loses no digits.
    stream_.zero(totals.data, totals.bytes());
    runner_.run_next();
    std::array<float, 2> batch{};
    stream_.download(batch.data(), totals.data, totals.bytes());
    stream_.synchronize();
    score_.loss_sum += batch[0];
    score_.predictions += batch[1];
  }
  return source_.batches_left();
}

}  // namespace cairnn::train
