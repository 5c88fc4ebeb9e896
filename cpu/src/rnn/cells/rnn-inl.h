// Cell::rnn. Its backward pass needs only h, so its slot holds just the gradient.

#include "rnn/cells/stage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

struct RnnMath {
  static constexpr int kSlots = 1;

  static HWY_INLINE void forward(const CellBlock& /*block*/, const auto& u) {
    u.set_output(tanh(u.input(0) + u.product(0)));
  }

  static HWY_INLINE void backward(const CellBlock& block, const auto& u) {
    u.set_gradient(0, (u.get(block.y) + u.product(0)) * tanh_slope(u.get(block.h)));
  }
};

constexpr CellStage kRnnStages[] = {stage_of<RnnMath>(0, 1)};
constexpr CpuCell kRnn{kRnnStages, RnnMath::kSlots};

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
