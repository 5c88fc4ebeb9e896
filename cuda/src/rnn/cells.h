#pragma once

#include <memory>

#include "cairnn/core/rnn_plan.h"
#include "rnn/method.h"
#include "runtime/context.h"

namespace cairnn::cuda {

/// A plan for any cell that cuDNN has.
std::unique_ptr<RnnPlan> make_cudnn_rnn(Context& context, const RnnSpec& spec,
                                        const RnnMethod& method);
std::unique_ptr<RnnPlan> make_reset_before_gru(Context& context, const RnnSpec& spec);

/// How the GPU computes a cell: by one of cuDNN's modes, or else by a plan of our own.
struct GpuCell {
  cudnnRNNMode_t cudnn_mode{};
  std::unique_ptr<RnnPlan> (*make_own_plan)(Context& context, const RnnSpec& spec) = nullptr;
};

constexpr GpuCell gpu_cell(Cell cell) {
  switch (cell) {
    case Cell::rnn:
      return {CUDNN_RNN_TANH};
    case Cell::lstm:
      return {CUDNN_LSTM};
    case Cell::gru:
      return {CUDNN_GRU};
    case Cell::gru_reset_before:
      return {.make_own_plan = make_reset_before_gru};
  }
  return {};
}

}  // namespace cairnn::cuda
