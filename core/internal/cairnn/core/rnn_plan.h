#pragma once

// The recurrent call. A plan holds a stack's packed weights. A pass holds what one call keeps for
// its backward pass, and belongs to the caller, so any number of calls can be outstanding.

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/core/cell.h"
#include "cairnn/core/device.h"
#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/error.h"

namespace cairnn {

/// One direction of one layer's weights, or their gradients, by these indexes. With R = gates *
/// hidden, they are [R, input], [R, width], [R], [R], [projection, hidden], and the cell's vectors.
/// An absent bias is zero, and an absent gradient is not wanted.
enum RnnWeight { kWeightIh, kWeightHh, kBiasIh, kBiasHh, kWeightHr, kFirstCellVector };
inline constexpr std::size_t kRnnWeightCount = kFirstCellVector + kMostCellVectors;
using RnnWeights = std::array<Tensor, kRnnWeightCount>;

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
  bool bidirectional = false;
  /// Unless 0, h is multiplied by kWeightHr, and so has this size. It is below hidden_size.
  std::int64_t projection_size = 0;
  /// Whether a call may give lengths, and may have fewer steps and streams than those above.
  bool ragged = false;
  /// Whether every call gives resets.
  bool resets = false;

  std::int64_t gate_units() const { return describe(cell).gates * hidden_size; }
  std::int64_t directions() const { return bidirectional ? 2 : 1; }
  /// Of h, in one direction.
  std::int64_t width() const { return projection_size > 0 ? projection_size : hidden_size; }
  /// Whether all sequences run forwards through all steps, unbroken.
  bool is_plain() const { return !bidirectional && !ragged && !resets; }
  /// One direction of a layer, as a stack of its own.
  RnnSpec layer(std::int64_t index) const {
    RnnSpec one = *this;
    one.layers = 1;
    one.bidirectional = false;
    one.one_hot = one_hot && index == 0;
    one.input_size = index == 0 ? input_size : directions() * width();
    return one;
  }
  /// Of one of the lowest layer's weights. It has no axes if the layer lacks that one.
  Shape weight_shape(std::size_t which) const {
    if (which == kWeightIh) return {gate_units(), input_size};
    if (which == kWeightHh) return {gate_units(), width()};
    if (which == kBiasIh || which == kBiasHh) return {gate_units()};
    if (which == kWeightHr) return projection_size > 0 ? Shape{width(), hidden_size} : Shape{};
    const std::span<const CellVector> vectors = describe(cell).vectors;
    if (which - kFirstCellVector >= vectors.size()) return {};
    return {vectors[which - kFirstCellVector].per_unit * hidden_size};
  }

  /// Whether it is one of the weights that a layer without biases lacks.
  bool is_bias(std::size_t which) const {
    if (which < kFirstCellVector) return which == kBiasIh || which == kBiasHh;
    const auto& vectors = describe(cell).vectors;
    return which - kFirstCellVector < vectors.size() && !vectors[which - kFirstCellVector].is_gain;
  }
};

/// How a plan computes, as users are told.
struct RnnChoice {
  std::string algorithm;
  Precision precision = Precision::fp32;
  /// Whether its products are wide enough for tensor cores that its precision leaves idle.
  bool would_gain_from_tf32 = false;
};

/// h is [layers * directions, streams, width], and c the same but hidden_size wide. Only a cell
/// with has_cell_state has c. One that is absent is read as zeros, and is not written.
struct RnnState {
  Tensor h;
  Tensor c;
};

struct RnnCall {
  Tensor x;  ///< [steps, streams, input], or ids
  Tensor y;  ///< [steps, streams, directions * width]
  RnnState initial;
  RnnState last;  ///< after each sequence's own last step; it may be `initial`
  /// i32 [streams], from 0 to steps. Past its length, a sequence's x and dy are not read, and its y
  /// and dx become 0. The second direction starts from its own last step.
  Tensor lengths = {};
  /// i32 [steps, streams]. Not 0 zeroes the state between that step and the one before it, which
  /// the second direction meets the other way round.
  Tensor resets = {};
};

/// Throws InputError for a call that a plan of this spec has no room for.
inline void require_fit(const RnnSpec& spec, const RnnCall& call) {
  const std::int64_t steps = call.x.shape[0], streams = call.x.shape[1];
  const bool fits = spec.ragged ? steps <= spec.steps && streams <= spec.streams
                                : steps == spec.steps && streams == spec.streams && !call.lengths;
  if (fits && spec.resets == static_cast<bool>(call.resets)) return;
  throw InputError("a recurrent plan was not made for a call on " + call.x.shape.to_string());
}

/// The gradients of a call's tensors. Any tensor may be absent.
struct RnnGradients {
  Tensor y;                             ///< read
  Tensor x;                             ///< overwritten
  RnnState initial;                     ///< overwritten
  RnnState last;                        ///< read
  std::span<const RnnWeights> weights;  ///< added to; one for each of the plan's
};

/// Its calls queue on the compute stream, can be captured, and allocate nothing.
class RnnPass {
 public:
  virtual ~RnnPass() = default;

  virtual void forward(const RnnCall& call) = 0;
  /// Follows one forward of the same call, whose x, lengths, resets and weights are unchanged.
  virtual void backward(const RnnCall& call, const RnnGradients& gradients) = 0;
};

class RnnPlan {
 public:
  virtual ~RnnPlan() = default;

  virtual RnnChoice choice() const = 0;
  /// Takes one entry for each direction of each layer. Call it again after the values change. The
  /// plan may go on reading the tensors, but not the span. It can be captured.
  virtual void set_weights(std::span<const RnnWeights> weights) = 0;
  /// The plan must outlive it.
  virtual std::unique_ptr<RnnPass> make_pass() = 0;
};

}  // namespace cairnn
