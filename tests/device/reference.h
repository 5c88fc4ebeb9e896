#pragma once

// Plain loops in double precision, which devices are checked against.

#include <array>
#include <cstdint>
#include <tuple>
#include <vector>

#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/kernels.h"
#include "cairnn/core/rnn_plan.h"

namespace cairnn::testing {

using Doubles = std::vector<double>;

std::vector<float> to_floats(const Doubles& values);

struct Mismatch {
  std::size_t index = 0;
  double error = 0;  ///< as all_close measures it; infinite for a NaN
};
Mismatch worst_mismatch(const std::vector<float>& actual, const Doubles& expected);

/// x weight^T + bias.
Doubles affine(const Doubles& x, const Doubles& weight, const Doubles& bias);
/// Adds to dweight and dbias, and returns dx.
Doubles affine_backward(const Doubles& x, const Doubles& weight, const Doubles& dy,
                        Doubles& dweight, Doubles& dbias);

/// As LinearLoss. `weights` may be empty.
struct LinearLossValues {
  Doubles x, weight, bias;
  std::vector<std::int32_t> targets;
  Doubles weights = {};
};

struct LinearLossSolution {
  double loss = 0, count = 0;
  Doubles dx;
};

/// The gradients are of `factor` times the sum of the losses. It adds to dweight and dbias.
LinearLossSolution linear_loss(const LinearLossValues& values, double factor, Doubles& dweight,
                               Doubles& dbias);

/// As RnnWeights. One that is empty is absent.
using LayerValues = std::array<Doubles, kRnnWeightCount>;

/// From the table, so that a new cell is in every test.
constexpr auto kAllCells =
    std::apply([](auto... rows) { return std::array{rows.cell...}; }, kCells);

/// A call with the spec's steps and streams. Whatever is empty is absent.
struct RnnProblem {
  RnnSpec spec;
  std::vector<LayerValues> weights;
  std::vector<std::int32_t> ids;  ///< one-hot input
  Doubles x;                      ///< dense input
  std::vector<std::int32_t> lengths, resets;
  Doubles h, c;                   ///< the initial state
  Doubles dy, dh, dc;             ///< the gradients of y and of the last state
  std::uint32_t batch_count = 0;  ///< for the spec's masks
};

struct RnnSolution {
  Doubles y, h, c;
  Doubles dx, dh, dc;                  ///< of x and the initial state; only if spec.training
  std::vector<LayerValues> gradients;  ///< likewise
};

RnnSolution solve(const RnnProblem& problem);

/// Whether DropoutMask's contract keeps an element, by Random123's Philox.
bool is_kept(const DropoutMask& mask, std::uint32_t batch_count, std::uint32_t step,
             std::uint32_t stream, std::uint32_t feature);

}  // namespace cairnn::testing
