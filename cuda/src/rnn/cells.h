#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>

#include "cairnn/core/rnn_plan.h"
#include "rnn/method.h"
#include "rnn/stepwise.h"
#include "runtime/context.h"

namespace cairnn::cuda {

/// How the GPU computes a cell: by one of cuDNN's modes where it can, and else step by step.
struct GpuCell {
  StepwiseCell (*stepwise)() = nullptr;
  std::optional<cudnnRNNMode_t> cudnn_mode = {};
  /// The gates that cuDNN must shut (-1) or open (1) in padding, so that c stays and h is bounded.
  std::array<float, 4> gates_in_padding = {};
};

constexpr GpuCell gpu_cell(Cell cell) {
  switch (cell) {
    case Cell::rnn:
      return {stepwise_rnn, CUDNN_RNN_TANH};
    case Cell::lstm:
      return {stepwise_lstm, CUDNN_LSTM, {-1, 1}};
    case Cell::gru:
      return {stepwise_gru, CUDNN_GRU};
    case Cell::gru_reset_before:
      return {stepwise_gru_reset_before};
    case Cell::rnn_relu:
      // Its h has no bound, so it takes more to outweigh.
      return {stepwise_rnn_relu, CUDNN_RNN_RELU, {-1e26F}};
    case Cell::layer_norm_lstm:
      return {stepwise_layer_norm_lstm};
  }
  return {};
}

inline bool suits_cudnn(const RnnSpec& spec) {
  return gpu_cell(spec.cell).cudnn_mode && !spec.resets;
}

// These two run one direction, always over all the spec's steps and streams. With lengths they have
// one layer, whose x and dy must be 0 in padding. Its y there, and its last h, then mean nothing.
std::unique_ptr<RnnPlan> make_cudnn_rnn(Context& context, const RnnSpec& spec,
                                        const RnnMethod& method);
/// It has one layer, leaves the last h and its gradient to the caller, and may change dy.
std::unique_ptr<RnnPlan> make_stepwise_layer(Context& context, const RnnSpec& spec);

/// Any stack, from such plans for each direction of each layer.
std::unique_ptr<RnnPlan> make_layer_by_layer(
    Context& context, const RnnSpec& spec,
    const std::function<std::unique_ptr<RnnPlan>(const RnnSpec&)>& make_layer);

}  // namespace cairnn::cuda
