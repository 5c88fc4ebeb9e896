#include "rnn/trial.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <sstream>
#include <string_view>

#include "cairnn/core/error.h"
#include "cairnn/core/precision.h"
#include "rnn/cells.h"

namespace cairnn::cuda {

RnnTrial::RnnTrial(Context& context, const RnnSpec& spec)
    : context_(context),
      spec_(spec),
      data_(context.stream(), std::bind_front(&Gpu::allocate, &context.gpu()), 1000) {
  const Shape sequence{spec.steps, spec.streams, spec.width()};
  call_.x = spec.one_hot ? data_.ids({spec.steps, spec.streams}, spec.input_size)
                         : data_.noise(sequence.with_back(spec.input_size));
  call_.y = output(sequence);
  if (spec.ragged) call_.lengths = data_.ids({spec.streams}, spec.steps + 1);
  if (spec.resets) call_.resets = data_.ids({spec.steps, spec.streams}, 2);
  const auto add_state = [&](Tensor RnnState::*part, std::int64_t width) {
    const Shape shape{spec.layers, spec.streams, width};
    first_.*part = data_.noise(shape);
    call_.initial.*part = call_.last.*part = output(shape);
    if (!spec.training) return;
    gradients_.last.*part = data_.noise(shape);
    gradients_.initial.*part = output(shape);
  };
  add_state(&RnnState::h, spec.width());
  if (describe(spec.cell).has_cell_state) add_state(&RnnState::c, spec.hidden_size);
  if (spec.training) gradients_.y = data_.noise(sequence);
  if (spec.training && !spec.one_hot) gradients_.x = output(call_.x.shape);
  for (std::int64_t layer = 0; layer < spec.layers; ++layer) add_layer(spec.layer(layer));
  gradients_.weights = weight_gradients_;

  const auto strict = make_plan(context, spec, {baseline_of(spec), Precision::fp32});
  strict->set_weights(weights_);
  reset();
  run(*strict, *strict->make_pass());
  for (const Tensor& tensor : outputs_) expected_.push_back(data_.download(tensor));
}

RnnTrial::Outcome RnnTrial::examine(const RnnMethod& method, int replays) {
  try {
    const auto plan = make_plan(context_, spec_, method);
    const auto pass = plan->make_pass();
    plan->set_weights(weights_);
    // The pass that warms the plan starts from another state, so it leaves no right answers behind.
    reset();
    context_.stream().zero(call_.initial.h.data, call_.initial.h.bytes());
    run(*plan, *pass);
    std::unique_ptr<Graph> graph;
    try {
      graph = context_.stream().capture([&] { run(*plan, *pass); });
    } catch (const DeviceError&) {
      // It is still of use where nothing else can be captured either.
    }
    const auto replay = [&] { graph ? graph->launch() : run(*plan, *pass); };
    reset();
    replay();
    const Summary first = summarise();
    const double milliseconds = fastest_of(replays, replay);
    std::ostringstream fault;
    if (first.error > tolerance_of(method.precision)) {
      fault << "it gave wrong results, off by " << first.error << " where "
            << tolerance_of(method.precision) << " is allowed";
    } else if (summarise().hashes != first.hashes) {
      fault << "it did not repeat its bits";
    }
    return {method, fault.str(), /*captured=*/graph != nullptr, milliseconds};
  } catch (const DeviceError& error) {
    cudaGetLastError();
    return {method, error.what()};
  }
}

// The replays are queued without a wait between them, so that the host runs ahead as in training.
double RnnTrial::fastest_of(int replays, const std::function<void()>& replay) {
  std::deque<CudaEvent> marks;
  for (int i = 0; i < replays; ++i) {
    reset();
    context_.stream().record(marks.emplace_back(context_.gpu(), cudaEventDefault));
    replay();
    context_.stream().record(marks.emplace_back(context_.gpu(), cudaEventDefault));
  }
  context_.stream().synchronize();
  float fastest = std::numeric_limits<float>::infinity();
  for (std::size_t i = 0; i < marks.size(); i += 2) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, marks[i].handle(), marks[i + 1].handle()),
          "timing a layer");
    fastest = std::min(fastest, milliseconds);
  }
  return fastest;
}

void RnnTrial::reset() {
  CudaStream& stream = context_.stream();
  for (const Tensor& tensor : outputs_) stream.zero(tensor.data, tensor.bytes());
  stream.copy(call_.initial.h.data, first_.h.data, first_.h.bytes());
  if (first_.c) stream.copy(call_.initial.c.data, first_.c.data, first_.c.bytes());
}

void RnnTrial::run(RnnPlan& plan, RnnPass& pass) {
  // Only training has new weights to pack for each pass.
  if (spec_.training) plan.set_weights(weights_);
  pass.forward(call_);
  if (spec_.training) pass.backward(call_, gradients_);
}

RnnTrial::Summary RnnTrial::summarise() {
  Summary summary;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const std::vector<float> values = data_.download(outputs_[i]);
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), outputs_[i].bytes());
    summary.hashes.push_back(std::hash<std::string_view>()(bytes));
    summary.error = std::max(summary.error, relative_error(values, expected_[i]));
  }
  return summary;
}

void RnnTrial::add_layer(const RnnSpec& layer) {
  // Weights this small make the layer forget, so that rounding does not grow over the steps.
  const float limit =
      1 / std::sqrt(static_cast<float>(std::max(layer.input_size, layer.hidden_size)));
  // Rounding would carry some units over relu's kink, and their gradients would then be far off.
  // So there the biases outweigh the products, and decide which units are on.
  const bool has_kink = gpu_cell(layer.cell).cudnn_mode == CUDNN_RNN_RELU;
  RnnWeights& weights = weights_.emplace_back();
  RnnWeights& gradients = weight_gradients_.emplace_back();
  for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
    const Shape shape = layer.weight_shape(which);
    if (shape.rank() > 0) weights[which] = data_.noise(shape, has_kink ? limit / 4 : limit);
    if (shape.rank() > 0 && spec_.training) gradients[which] = output(shape);
  }
  if (has_kink) weights[kBiasIh] = data_.signs(layer.gate_units());
}

}  // namespace cairnn::cuda
