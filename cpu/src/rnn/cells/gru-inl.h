// Cell::gru. Its slots are r, z, n and b_n, the recurrent part of n, which r multiplies. Their
// gradients lie as b_n, r, z and n.

#include "rnn/cells/stage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

struct GruMath {
  static constexpr int kSlots = 4;

  static HWY_INLINE void forward(const CellBlock& /*block*/, const auto& u) {
    const Vec r = sigmoid(u.input(0) + u.product(0));
    const Vec z = sigmoid(u.input(1) + u.product(1));
    u.set_gate(0, r);
    u.set_gate(1, z);
  }
  static HWY_INLINE void finish(const CellBlock& block, const auto& u) {
    const Vec b_n = u.product(2) + u.bias(3);
    const Vec n = tanh(hn::MulAdd(u.gate(0), b_n, u.input(2)));
    const Vec h = hn::MulAdd(u.gate(1), u.get(block.h_before) - n, n);
    u.set_gate(2, n);
    u.set_gate(3, b_n);
    u.set_output(h);
  }

  static HWY_INLINE void backward(const CellBlock& block, const auto& u) {
    const Vec z = u.gate(1), n = u.gate(2);
    const Vec dh = u.get(block.y) + u.product(0) + u.get(block.carry);
    const Vec dn = hn::NegMulAdd(dh, z, dh) * tanh_slope(n);
    const Vec dz = dh * (u.get(block.h_before) - n) * sigmoid_slope(z);
    const Vec r = u.gate(0);
    u.set_gradient(1, dn * u.gate(3) * sigmoid_slope(r));
    u.set_gradient(0, dn * r);
    u.set_gradient(2, dz);
    u.set_gradient(3, dn);
    u.set(block.carry, dh * z);
  }
};

constexpr CellStage kGruStages[] = {stage_of<GruMath>(0, 3)};
constexpr CpuCell kGru{
    .stages = kGruStages, .slots = GruMath::kSlots, .split_gates = 1, .input_gradient = 1};

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
