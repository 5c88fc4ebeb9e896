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
  const Shape sequence{spec.steps, spec.streams, spec.hidden_size};
  const Shape state{spec.layers, spec.streams, spec.hidden_size};
  x_ = spec.one_hot ? data_.ids({spec.steps, spec.streams}, spec.input_size)
                    : data_.noise(sequence.with_back(spec.input_size));
  y_ = output(sequence);
  first_.h = data_.noise(state);
  state_.h = output(state);
  if (describe(spec.cell).has_cell_state) {
    first_.c = data_.noise(state);
    state_.c = output(state);
  }
  if (spec.training) dy_ = data_.noise(sequence);
  if (spec.training && !spec.one_hot) dx_ = output(x_.shape);
  for (std::int64_t layer = 0; layer < spec.layers; ++layer) {
    add_layer(layer == 0 ? spec.input_size : spec.hidden_size);
  }

  const auto strict = make_cudnn_rnn(context, spec, {RnnAlgorithm::standard, Precision::fp32});
  strict->set_weights(weights_);
  reset();
  run(*strict);
  for (const Tensor& tensor : outputs_) expected_.push_back(data_.download(tensor));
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
    return {method, fault.str(), /*captured=*/graph != nullptr, milliseconds};
  } catch (const DeviceError& error) {
    cudaGetLastError();
    return {method, error.what()};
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

void RnnTrial::add_layer(std::int64_t inputs) {
  const std::int64_t hidden = spec_.hidden_size;
  const std::int64_t rows = spec_.gate_units();
  // Weights this small make the layer forget, so that rounding does not grow over the steps.
  const float limit = 1 / std::sqrt(static_cast<float>(std::max(inputs, hidden)));
  weights_.push_back({data_.noise({rows, inputs}, limit), data_.noise({rows, hidden}, limit),
                      data_.noise({rows}, limit), data_.noise({rows}, limit)});
  if (!spec_.training) return;
  gradients_.push_back(
      {output({rows, inputs}), output({rows, hidden}), output({rows}), output({rows})});
}

}  // namespace cairnn::cuda
