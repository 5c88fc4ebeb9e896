#include "rnn_trial.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "cairnn/core/error.h"
#include "cudnn_rnn.h"

namespace cairnn::cuda {
namespace {

/// One problem of a plan's shape, the same in every process.
class RnnTrial {
 public:
  using Results = std::vector<std::vector<float>>;

  RnnTrial(Context& context, const RnnSpec& spec) : context_(context), training_(spec.training) {
    const Shape sequence{spec.steps, spec.streams, spec.hidden_size};
    const Shape state{spec.layers, spec.streams, spec.hidden_size};
    x_ = spec.one_hot ? ids({spec.steps, spec.streams}, spec.input_size)
                      : noise(sequence.with_back(spec.input_size), 1);
    y_ = output(sequence);
    first_.h = noise(state, 1);
    state_.h = output(state);
    if (spec.cell == Cell::lstm) {
      first_.c = noise(state, 1);
      state_.c = output(state);
    }
    if (training_) dy_ = noise(sequence, 1);
    if (training_ && !spec.one_hot) dx_ = output(x_.shape);
    for (std::int64_t layer = 0; layer < spec.layers; ++layer) {
      add_layer(gate_count(spec.cell) * spec.hidden_size,
                layer == 0 ? spec.input_size : spec.hidden_size, spec.hidden_size);
    }
  }

  void reset() {
    CudaStream& stream = context_.stream();
    for (const Tensor& tensor : outputs_) stream.zero(tensor.data, tensor.bytes());
    stream.copy(state_.h.data, first_.h.data, first_.h.bytes());
    if (first_.c) stream.copy(state_.c.data, first_.c.data, first_.c.bytes());
  }

  void run(RnnPlan& plan) {
    plan.set_weights(weights_);
    plan.forward(x_, state_, y_);
    if (training_) plan.backward(x_, y_, dy_, dx_, gradients_);
  }

  Results results() {
    Results all;
    for (const Tensor& tensor : outputs_) {
      context_.stream().download(all.emplace_back(tensor.elements()).data(), tensor.data,
                                 tensor.bytes());
      context_.stream().synchronize();
    }
    return all;
  }

 private:
  void add_layer(std::int64_t rows, std::int64_t inputs, std::int64_t hidden) {
    // Weights this small make the layer forget, so that rounding does not grow over the steps.
    const float limit = 1 / std::sqrt(static_cast<float>(std::max(inputs, hidden)));
    weights_.push_back({noise({rows, inputs}, limit), noise({rows, hidden}, limit),
                        noise({rows}, limit), noise({rows}, limit)});
    if (!training_) return;
    gradients_.push_back(
        {output({rows, inputs}), output({rows, hidden}), output({rows}), output({rows})});
  }

  std::int32_t draw(std::int64_t limit) {
    seed_ = seed_ * 1664525U + 1013904223U;
    return static_cast<std::int32_t>((seed_ >> 8) % limit);
  }

  Tensor noise(const Shape& shape, float limit) {
    std::vector<float> values(shape.elements());
    for (float& value : values) value = limit * static_cast<float>(draw(2001) - 1000) / 1000;
    return uploaded(shape, DType::f32, values.data());
  }

  Tensor ids(const Shape& shape, std::int64_t limit) {
    std::vector<std::int32_t> values(shape.elements());
    for (std::int32_t& value : values) value = draw(limit);
    return uploaded(shape, DType::i32, values.data());
  }

  Tensor uploaded(const Shape& shape, DType dtype, const void* values) {
    const Tensor tensor = new_tensor(shape, dtype);
    context_.stream().upload(tensor.data, values, tensor.bytes());
    return tensor;
  }

  Tensor output(const Shape& shape) { return outputs_.emplace_back(new_tensor(shape, DType::f32)); }

  Tensor new_tensor(const Shape& shape, DType dtype) {
    Tensor tensor{nullptr, dtype, shape};
    tensor.data = memory_.emplace_back(context_.gpu().allocate(tensor.bytes())).get();
    return tensor;
  }

  Context& context_;
  bool training_;
  std::uint32_t seed_ = 1;
  std::vector<Memory> memory_;
  std::vector<Tensor> outputs_;
  Tensor x_, y_, dx_, dy_;
  RnnState first_, state_;
  std::vector<RnnWeights> weights_, gradients_;
};

// The limits are far above rounding, so that no two runs are likely to decide differently.
bool agree(const std::vector<float>& actual, const std::vector<float>& expected,
           Precision precision) {
  const float share =
      precision == Precision::fp32 ? 1e-3F : (precision == Precision::tf32 ? 2e-2F : 1e-1F);
  float largest = 0;
  for (const float value : expected) largest = std::max(largest, std::abs(value));
  return std::ranges::equal(actual, expected,
                            [&](float a, float b) { return std::abs(a - b) <= share * largest; });
}

}  // namespace

std::unique_ptr<RnnPlan> make_tried_rnn(Context& context, const RnnSpec& spec,
                                        cudnnRNNAlgo_t algorithm) {
  RnnTrial trial(context, spec);
  trial.reset();
  trial.run(*make_cudnn_rnn(context, spec, CUDNN_RNN_ALGO_STANDARD));
  const RnnTrial::Results expected = trial.results();

  // The pass that warms the plan starts from another state, so it leaves no right answers behind.
  auto plan = make_cudnn_rnn(context, spec, algorithm);
  trial.run(*plan);
  const auto graph = context.stream().capture([&] { trial.run(*plan); });
  if (!graph) throw DeviceError("the layer cannot be captured");
  trial.reset();
  graph->launch();
  const auto same = [&](const auto& a, const auto& b) { return agree(a, b, context.precision()); };
  if (!std::ranges::equal(trial.results(), expected, same)) {
    throw DeviceError("two of cuDNN's algorithms give different results");
  }
  return plan;
}

}  // namespace cairnn::cuda
