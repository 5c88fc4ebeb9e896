// Cell::gru_reset_before. Its slots are r, z and n. The product of n needs all of r h, so a
// step has two stages.

#include "rnn/cells/stage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

struct ResetGatesMath {
  static constexpr int kSlots = 3;

  static HWY_INLINE void forward(const CellBlock& block, const auto& u) {
    const Vec r = sigmoid(u.input(0) + u.product(0));
    const Vec z = sigmoid(u.input(1) + u.product(1));
    const Vec h = u.get(block.h_before);
    u.set(block.h, r * h);
    u.set_gate(0, r);
    u.set_gate(1, z);
  }

  static HWY_INLINE void backward(const CellBlock& block, const auto& u) {
    const Vec r = u.gate(0);
    const Vec d_rh = u.product(0);
    u.set(block.carry, hn::MulAdd(d_rh, r, u.get(block.carry)));
    u.set_gradient(0, d_rh * u.get(block.h_before) * sigmoid_slope(r));
  }
};

struct ResetCandidateMath {
  static constexpr int kSlots = ResetGatesMath::kSlots;

  static HWY_INLINE void forward(const CellBlock& block, const auto& u) {
    const Vec n = tanh(u.input(2) + u.product(0));
    u.set_gate(2, n);
    u.set_output(hn::MulAdd(u.gate(1), u.get(block.h_before) - n, n));
  }

  static HWY_INLINE void backward(const CellBlock& block, const auto& u) {
    const Vec z = u.gate(1), n = u.gate(2);
    const Vec dh = u.get(block.y) + u.product(0) + u.get(block.carry);
    const Vec dn = hn::NegMulAdd(dh, z, dh) * tanh_slope(n);
    const Vec dz = dh * (u.get(block.h_before) - n) * sigmoid_slope(z);
    u.set_gradient(1, dz);
    u.set_gradient(2, dn);
    u.set(block.carry, dh * z);
  }
};

constexpr CellStage kResetBeforeStages[] = {stage_of<ResetGatesMath>(0, 2),
                                            stage_of<ResetCandidateMath>(2, 1)};
constexpr CpuCell kGruResetBefore{kResetBeforeStages, ResetGatesMath::kSlots};

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
