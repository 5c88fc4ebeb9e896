#pragma once

#include <memory>

#include "rnn/cell_kernels.h"

namespace cairnn::cuda {

/// The part of a layer that must go step by step: its recurrent products and its cell. Its calls
/// queue on the compute stream, can be captured, and allocate nothing.
class TimeLoop {
 public:
  virtual ~TimeLoop() = default;

  virtual void set_weights(const RnnWeights& weights) = 0;
  /// The slots hold the input's products.
  virtual void forward(const Sweep& sweep) = 0;
  virtual void backward(const Sweep& sweep) = 0;
};

/// Launches for each time step, whose products have that precision.
std::unique_ptr<TimeLoop> make_stepwise_loop(Context& context, const RnnSpec& layer,
                                             Precision precision);

/// Whether the resident kernels have threads and indexes enough for a layer.
bool can_be_resident(const RnnSpec& layer);
/// Whether such a layer's recurrent weights fit one multiprocessor of this GPU.
bool fits_on(const Gpu& gpu, const RnnSpec& layer);
/// One launch each way, whose products are fp32. Throws DeviceError if the layer does not fit.
std::unique_ptr<TimeLoop> make_resident_loop(Context& context, const RnnSpec& layer);

/// `count` slots of each row.
inline Matrix slot_range(const Sweep& sweep, std::int64_t first, std::int64_t count) {
  return sweep.slots.column_range(first * sweep.hidden, count * sweep.hidden);
}

/// A stage's product, for a cell of that many gates, and its two factors.
inline Matrix product_of(const CellStage& stage, std::int64_t gates, const Sweep& sweep) {
  return slot_range(sweep, gates + stage.first_gate, stage.gates);
}
inline Matrix operand_of(const CellStage& stage, const Sweep& sweep) {
  return stage.operand == CellStage::kState ? sweep.h_before : slot_range(sweep, stage.operand, 1);
}
inline Matrix rows_of(const CellStage& stage, std::int64_t hidden, const Matrix& weight_hh) {
  return weight_hh.row_range(stage.first_gate * hidden, stage.gates * hidden);
}

}  // namespace cairnn::cuda
