// Cell::layer_norm_lstm. Normalising needs a sequence's whole row, so the stage only puts its
// products aside, and the cell runs afterwards. The moments are cheap, and are found again for the
// backward pass.

#include "cairnn/core/cell.h"
#include "pointwise/normalize-inl.h"
#include "rnn/cells/stage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

struct LayerNormLstm {
  /// Four slots each hold the input's product, the recurrent one, and the gates. Then comes dh.
  static constexpr int kFromInput = 0, kFromState = 4, kGates = 8, kOutput = 12;
  /// Where kLayerNormVectors start, in units of the hidden size. The products' gains lie as they
  /// do.
  static constexpr int kCellGain = 8, kCellBias = 9;
  static constexpr int kSlots = 1;  // that run_stage sums

  static HWY_INLINE void forward(const CellBlock& /*block*/, const auto& u) {
    for (int gate = 0; gate < 4; ++gate) {
      u.set_gate(kFromInput + gate, u.bare_input(gate));
      u.set_gate(kFromState + gate, u.product(gate));
    }
  }

  static HWY_INLINE void backward(const CellBlock& block, const auto& u) {
    u.set_gate(kOutput, u.get(block.y) + u.product(0));
  }

  static void forward_rows(const CellBlock& block) {
    const Index n = block.hidden;
    for (Index row = 0; row < block.batch; ++row) {
      float* slots = block.gates.row(row);
      const Moments of_input = moments_of(slots + kFromInput * n, 4 * n, kCellNormEpsilon);
      const Moments of_state = moments_of(slots + kFromState * n, 4 * n, kCellNormEpsilon);
      for_vectors(n, [&](auto at) HWY_ATTR {
        const auto term = [&](const Moments& moments, Index first) HWY_ATTR {
          return hn::MulAdd(moments.normalized(at.load(slots + first)),
                            at.load(block.vectors + first), at.load(block.bias + first));
        };
        Vec gates[4];
        for (int k = 0; k < 4; ++k) {
          const Vec sum =
              term(of_input, (kFromInput + k) * n) + term(of_state, (kFromState + k) * n);
          gates[k] = k == 2 ? tanh(sum) : sigmoid(sum);
          at.store(gates[k], slots + (kGates + k) * n);
        }
        at.store(hn::MulAdd(gates[1], at.load(block.c_before.row(row)), gates[0] * gates[2]),
                 block.c.row(row));
      });
      const Moments of_c = moments_of(block.c.row(row), n, kCellNormEpsilon);
      for_vectors(n, [&](auto at) HWY_ATTR {
        const Vec h = at.load(slots + (kGates + 3) * n) * squashed(block, row, of_c, at);
        at.store(h, block.h.row(row));
        if (block.y) at.store(h, block.y.row(row));
      });
    }
  }

  static void backward_rows(const CellBlock& block) {
    const Index n = block.hidden;
    for (Index row = 0; row < block.batch; ++row) {
      float* slots = block.gates.row(row);
      float *gates = slots + kGates * n, *flow = slots + kOutput * n;
      const Moments of_c = moments_of(block.c.row(row), n, kCellNormEpsilon);
      for_vectors(n, [&](auto at) HWY_ATTR {
        const Vec o = at.load(gates + 3 * n), dh = at.load(flow);
        const Vec value = squashed(block, row, of_c, at);
        at.store(dh * value * sigmoid_slope(o), gates + 3 * n);
        at.store(dh * o * tanh_slope(value), flow);
      });
      back_through_gain(block.c.row(row), of_c, flow, block.vectors + kCellGain * n, n,
                        block.vector_sums + kCellGain * n, block.vector_sums + kCellBias * n, flow);
      for_vectors(n, [&](auto at) HWY_ATTR {
        const Vec i = at.load(gates), f = at.load(gates + n), g = at.load(gates + 2 * n);
        const Vec dc = at.load(flow) + at.load(block.carry.row(row));
        at.store(dc * g * sigmoid_slope(i), gates);
        at.store(dc * at.load(block.c_before.row(row)) * sigmoid_slope(f), gates + n);
        at.store(dc * i * tanh_slope(g), gates + 2 * n);
        at.store(dc * f, block.carry.row(row));
      });
      for (const Index first : {kFromInput * n, kFromState * n}) {
        float* product = slots + first;
        back_through_gain(product, moments_of(product, 4 * n, kCellNormEpsilon), gates,
                          block.vectors + first, 4 * n, block.vector_sums + first,
                          block.sums + first, product);
      }
    }
  }

  static HWY_INLINE Vec squashed(const CellBlock& block, Index row, const Moments& of_c, auto at) {
    return tanh(hn::MulAdd(of_c.normalized(at.load(block.c.row(row))),
                           at.load(block.vectors + kCellGain * block.hidden),
                           at.load(block.vectors + kCellBias * block.hidden)));
  }

  /// For y = gain norm(x) + bias. It adds to dgain and dbias; dx may be x or dy.
  static void back_through_gain(const float* x, const Moments& moments, const float* dy,
                                const float* gain, Index count, float* dgain, float* dbias,
                                float* dx) {
    const auto normalized = [&](auto at) HWY_ATTR { return moments.normalized(at.load(x)); };
    for_vectors(count, [&](auto at) HWY_ATTR {
      at.store(hn::MulAdd(at.load(dy), normalized(at), at.load(dgain)), dgain);
      at.store(at.load(dy) + at.load(dbias), dbias);
    });
    const auto slope = [&](auto at) HWY_ATTR { return at.load(dy) * at.load(gain); };
    back_through_norm(normalized, slope, moments.scale, count, dx);
  }
};

constexpr CellStage kLayerNormStages[] = {
    {run_stage<LayerNormLstm, true>, run_stage<LayerNormLstm, false>, 0, 4,
     LayerNormLstm::forward_rows, LayerNormLstm::backward_rows}};
constexpr CpuCell kLayerNormLstm{.stages = kLayerNormStages,
                                 .slots = LayerNormLstm::kOutput + 1,
                                 .split_gates = 4,
                                 .input_gradient = LayerNormLstm::kFromInput,
                                 .recurrent_gradient = LayerNormLstm::kFromState};

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
