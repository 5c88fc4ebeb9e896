// Cell::rnn and Cell::rnn_relu. Their backward pass needs only h, so the slot holds just the
// gradient.

#include "rnn/cells/stage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

template <bool kRelu>
struct RnnMath {
  static constexpr int kSlots = 1;

  static HWY_INLINE void forward(const CellBlock& /*block*/, const auto& u) {
    const Vec sum = u.input(0) + u.product(0);
    u.set_output(kRelu ? relu(sum) : tanh(sum));
  }

  static HWY_INLINE void backward(const CellBlock& block, const auto& u) {
    const Vec dh = u.get(block.y) + u.product(0), h = u.get(block.h);
    u.set_gradient(0, kRelu ? through_relu(h, dh) : dh * tanh_slope(h));
  }
};

constexpr CellStage kRnnStages[] = {stage_of<RnnMath<false>>(0, 1)};
constexpr CpuCell kRnn{kRnnStages, 1};
constexpr CellStage kReluStages[] = {stage_of<RnnMath<true>>(0, 1)};
constexpr CpuCell kRnnRelu{kReluStages, 1};

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
