// Cell::lstm. Its slots are i, f, g and o, and its carry is the gradient of c.

#include "rnn/cells/stage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

struct LstmMath {
  static constexpr int kSlots = 4;

  static HWY_INLINE void forward(const CellBlock& block, const auto& u) {
    const Vec i = sigmoid(u.input(0) + u.product(0));
    const Vec f = sigmoid(u.input(1) + u.product(1));
    const Vec g = tanh(u.input(2) + u.product(2));
    const Vec o = sigmoid(u.input(3) + u.product(3));
    const Vec c = hn::MulAdd(f, u.get(block.c_before), i * g);
    u.set_gate(0, i);
    u.set_gate(1, f);
    u.set_gate(2, g);
    u.set_gate(3, o);
    u.set(block.c, c);
  }
  static HWY_INLINE void finish(const CellBlock& block, const auto& u) {
    u.set_output(u.gate(3) * tanh(u.get(block.c)));
  }

  static HWY_INLINE void backward(const CellBlock& block, const auto& u) {
    const Vec i = u.gate(0), f = u.gate(1), g = u.gate(2), o = u.gate(3);
    const Vec dh = u.get(block.y) + u.product(0);
    const Vec squashed = tanh(u.get(block.c));
    const Vec dc = hn::MulAdd(dh * o, tanh_slope(squashed), u.get(block.carry));
    u.set_gradient(1, dc * u.get(block.c_before) * sigmoid_slope(f));
    u.set_gradient(0, dc * g * sigmoid_slope(i));
    u.set_gradient(2, dc * i * tanh_slope(g));
    u.set_gradient(3, dh * squashed * sigmoid_slope(o));
    u.set(block.carry, dc * f);
  }
};

constexpr CellStage kLstmStages[] = {stage_of<LstmMath>(0, 4)};
constexpr CpuCell kLstm{kLstmStages, LstmMath::kSlots};

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
