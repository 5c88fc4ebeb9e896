#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/core/cell.h"
#include "cairnn/core/device.h"
#include "cairnn/core/dropout_mask.h"

namespace cairnn {

struct RnnSpec {
  Cell cell = Cell::lstm;
  std::int64_t input_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t layers = 1;
  std::int64_t steps = 0;
  std::int64_t streams = 0;
  /// The input is i32 ids [steps, streams], each below input_size and standing for a one-hot row.
  bool one_hot = false;
  /// Whether forward keeps what backward needs.
  bool training = false;
  /// None, or a mask for the output of each layer but the last. See Kernels::overlaps_layers.
  std::vector<DropoutMask> dropout;
  /// The name of an algorithm to use if it can be. Empty leaves the choice to the device.
  std::string_view algorithm;

  /// The rows of each of a layer's four parameters.
  std::int64_t gate_units() const { return describe(cell).gates * hidden_size; }
};

/// How a plan computes, as users are told.
struct RnnChoice {
  std::string algorithm;
  Precision precision = Precision::fp32;
  /// Whether its products are wide enough for tensor cores that its precision leaves idle.
  bool would_gain_from_tf32 = false;
};

/// One layer's weights, or their gradients.
struct RnnWeights {
  Tensor weight_ih;  ///< [gates * hidden, input]
  Tensor weight_hh;  ///< [gates * hidden, hidden]
  Tensor bias_ih;    ///< [gates * hidden]
  Tensor bias_hh;    ///< [gates * hidden]
};

/// Both are [layers, streams, hidden]; only a cell with has_cell_state has `c`.
struct RnnState {
  Tensor h;
  Tensor c;
};

/// A stack of recurrent layers over whole sequences of one shape. It owns its packed weights and
/// work space. Calls queue on the compute stream, can be captured, and allocate nothing.
class RnnPlan {
 public:
  virtual ~RnnPlan() = default;

  virtual RnnChoice choice() const = 0;

  /// Takes one entry a layer. Call it again after the values change. The plan may go on reading
  /// the tensors, but not the span.
  virtual void set_weights(std::span<const RnnWeights> weights) = 0;

  /// x is [steps, streams, input] and y [steps, streams, hidden]. `state` holds the initial state
  /// and is replaced by the final one; the plan keeps the initial one for backward.
  virtual void forward(const Tensor& x, const RnnState& state, const Tensor& y) = 0;

  /// Follows one forward, whose x and y are unchanged. It overwrites dx, if given, and adds to
  /// `gradients`. No gradient flows through the initial or the final state.
  virtual void backward(const Tensor& x, const Tensor& y, const Tensor& dy, const Tensor& dx,
                        std::span<const RnnWeights> gradients) = 0;
};

}  // namespace cairnn
