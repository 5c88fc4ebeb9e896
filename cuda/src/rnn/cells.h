#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>

#include "cairnn/core/rnn_plan.h"
#include "rnn/cell_kernels.h"
#include "rnn/method.h"
#include "runtime/context.h"

namespace cairnn::cuda {

/// How the GPU computes a cell: by its own kernels, or by one of cuDNN's modes if it has one.
struct GpuCell {
  CellKernels (*kernels)() = nullptr;
  std::optional<cudnnRNNMode_t> cudnn_mode = {};
  /// The gates that cuDNN must shut (-1) or open (1) in padding, so that c stays and h is bounded.
  std::array<float, 4> gates_in_padding = {};
};

constexpr GpuCell gpu_cell(Cell cell) {
  switch (cell) {
    case Cell::rnn:
      return {rnn_kernels, CUDNN_RNN_TANH};
    case Cell::lstm:
      return {lstm_kernels, CUDNN_LSTM, {-1, 1}};
    case Cell::gru:
      return {gru_kernels, CUDNN_GRU};
    case Cell::gru_reset_before:
      return {gru_reset_before_kernels};
    case Cell::rnn_relu:
      // Its h has no bound, so it takes more to outweigh.
      return {rnn_relu_kernels, CUDNN_RNN_RELU, {-1e26F}};
    case Cell::layer_norm_lstm:
      return {layer_norm_lstm_kernels};
  }
  return {};
}

inline bool suits_cudnn(const RnnSpec& spec) {
  return gpu_cell(spec.cell).cudnn_mode && !spec.resets;
}

/// The algorithm that always applies, and that the others are checked against.
inline RnnAlgorithm baseline_of(const RnnSpec& spec) {
  return suits_cudnn(spec) ? RnnAlgorithm::standard : RnnAlgorithm::stepwise;
}

// These run one direction, always over all the spec's steps and streams. With lengths they have
// one layer, whose x and dy must be 0 in padding. Its y there, and its last h, then mean nothing.
std::unique_ptr<RnnPlan> make_cudnn_rnn(Context& context, const RnnSpec& spec,
                                        const RnnMethod& method);
std::unique_ptr<RnnPlan> make_own_rnn(Context& context, const RnnSpec& spec,
                                      const RnnMethod& method);

inline std::unique_ptr<RnnPlan> make_plan(Context& context, const RnnSpec& spec,
                                          const RnnMethod& method) {
  return (is_cudnns(method.algorithm) ? make_cudnn_rnn : make_own_rnn)(context, spec, method);
}

/// Any stack, from such plans for each direction of each layer.
std::unique_ptr<RnnPlan> make_layer_by_layer(
    Context& context, const RnnSpec& spec,
    const std::function<std::unique_ptr<RnnPlan>(const RnnSpec&)>& make_layer);

}  // namespace cairnn::cuda
