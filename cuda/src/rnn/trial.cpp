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

RnnTrial::RnnTrial(Context& context, const RnnSpec& spec) : context_(context), spec_(spec) {
  const Shape sequence{spec.steps, spec.streams, spec.hidden_size};
  const Shape state{spec.layers, spec.streams, spec.hidden_size};
  x_ = spec.one_hot ? ids({spec.steps, spec.streams}, spec.input_size)
                    : noise(sequence.with_back(spec.input_size), 1);
  y_ = output(sequence);
  first_.h = noise(state, 1);
  state_.h = output(state);
  if (describe(spec.cell).has_cell_state) {
    first_.c = noise(state, 1);
    state_.c = output(state);
  }
  if (spec.training) dy_ = noise(sequence, 1);
  if (spec.training && !spec.one_hot) dx_ = output(x_.shape);
  for (std::int64_t layer = 0; layer < spec.layers; ++layer) {
    add_layer(layer == 0 ? spec.input_size : spec.hidden_size);
  }

  const auto strict = make_cudnn_rnn(context, spec, {RnnAlgorithm::standard, Precision::fp32});
  strict->set_weights(weights_);
  reset();
  run(*strict);
  for (const Tensor& tensor : outputs_) expected_.push_back(download(tensor));
}

RnnTrial::Outcome RnnTrial::examine(const RnnMethod& method) {
  try {
    const auto plan = make_cudnn_rnn(context_, spec_, method);
    plan->set_weights(weights_);
    // The pass that warms the plan starts from another state, so it leaves no right answers behind.
    reset();
    context_.stream().zero(state_.h.data, state_.h.bytes());
    run(*plan);
    std::unique_ptr<Graph> graph;
    try {
      graph = context_.stream().capture([&] { run(*plan); });
    } catch (const DeviceError&) {
      // It is still of use where nothing else can be captured either.
    }
    const auto replay = [&] { graph ? graph->launch() : run(*plan); };
    reset();
    replay();
    const Summary first = summarise();
    const double milliseconds = fastest_of_replays(replay);
    std::ostringstream fault;
    if (first.error > tolerance_of(method.precision)) {
      fault << "it gave wrong results, off by " << first.error << " where "
            << tolerance_of(method.precision) << " is allowed";
    } else if (summarise().hashes != first.hashes) {
      fault << "it did not repeat its bits";
    }
    return {.fault = fault.str(), .captured = graph != nullptr, .milliseconds = milliseconds};
  } catch (const DeviceError& error) {
    cudaGetLastError();
    return {.fault = error.what()};
  }
}

// The replays are queued without a wait between them, so that the host runs ahead as in training.
double RnnTrial::fastest_of_replays(const std::function<void()>& replay) {
  constexpr int kReplays = 3;
  std::deque<CudaEvent> marks;
  for (int i = 0; i < kReplays; ++i) {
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
  stream.copy(state_.h.data, first_.h.data, first_.h.bytes());
  if (first_.c) stream.copy(state_.c.data, first_.c.data, first_.c.bytes());
}

void RnnTrial::run(RnnPlan& plan) {
  // Only training has new weights to pack for each pass.
  if (spec_.training) plan.set_weights(weights_);
  plan.forward(x_, state_, y_);
  if (spec_.training) plan.backward(x_, y_, dy_, dx_, gradients_);
}

std::vector<float> RnnTrial::download(const Tensor& tensor) {
  std::vector<float> values(tensor.elements());
  context_.stream().download(values.data(), tensor.data, tensor.bytes());
  context_.stream().synchronize();
  return values;
}

RnnTrial::Summary RnnTrial::summarise() {
  Summary summary;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const std::vector<float> values = download(outputs_[i]);
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), outputs_[i].bytes());
    summary.hashes.push_back(std::hash<std::string_view>()(bytes));
    summary.error = std::max(summary.error, relative_error(values, expected_[i]));
  }
  return summary;
}

void RnnTrial::add_layer(std::int64_t inputs) {
  const std::int64_t hidden = spec_.hidden_size;
  const std::int64_t rows = spec_.gate_units();
  // Weights this small make the layer forget, so that rounding does not grow over the steps.
  const float limit = 1 / std::sqrt(static_cast<float>(std::max(inputs, hidden)));
  weights_.push_back({noise({rows, inputs}, limit), noise({rows, hidden}, limit),
                      noise({rows}, limit), noise({rows}, limit)});
  if (!spec_.training) return;
  gradients_.push_back(
      {output({rows, inputs}), output({rows, hidden}), output({rows}), output({rows})});
}

std::int32_t RnnTrial::draw(std::int64_t limit) {
  seed_ = seed_ * 1664525U + 1013904223U;
  return static_cast<std::int32_t>((seed_ >> 8) % limit);
}

Tensor RnnTrial::noise(const Shape& shape, float limit) {
  std::vector<float> values(shape.elements());
  for (float& value : values) value = limit * static_cast<float>(draw(2001) - 1000) / 1000;
  return uploaded(shape, DType::f32, values.data());
}

Tensor RnnTrial::ids(const Shape& shape, std::int64_t limit) {
  std::vector<std::int32_t> values(shape.elements());
  for (std::int32_t& value : values) value = draw(limit);
  return uploaded(shape, DType::i32, values.data());
}

Tensor RnnTrial::uploaded(const Shape& shape, DType dtype, const void* values) {
  const Tensor tensor = new_tensor(shape, dtype);
  context_.stream().upload(tensor.data, values, tensor.bytes());
  return tensor;
}

Tensor RnnTrial::output(const Shape& shape) {
  return outputs_.emplace_back(new_tensor(shape, DType::f32));
}

Tensor RnnTrial::new_tensor(const Shape& shape, DType dtype) {
  Tensor tensor{nullptr, dtype, shape};
  tensor.data = memory_.emplace_back(context_.gpu().allocate(tensor.bytes())).get();
  return tensor;
}

}  // namespace cairnn::cuda
