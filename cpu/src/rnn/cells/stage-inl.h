// The cells' gates, applied to a block of a recurrent product while it is in the L1 cache.
// Highway includes this once for each instruction set, so the guard toggles.
#if defined(CAIRNN_SIMD_CELLS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAIRNN_SIMD_CELLS_INL_H
#undef CAIRNN_SIMD_CELLS_INL_H
#else
#define CAIRNN_SIMD_CELLS_INL_H
#endif

#include "base/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

/// One vector of units of one stream. Beyond its gates, a GRU keeps a fourth slot: b_n, and then
/// its gradient, or for gru_reset_before r h.
template <class Lanes>
struct Units {
  const CellBlock& block;
  Index stream;
  Lanes at;
  Vec (&sums)[4];  ///< of each slot's gradient, over the streams so far

  HWY_INLINE Vec get(const Matrix& matrix) const { return at.load(matrix.row(stream)); }
  HWY_INLINE void set(const Matrix& matrix, Vec v) const { at.store(v, matrix.row(stream)); }

  HWY_INLINE Vec gate(int slot) const {
    return at.load(block.gates.row(stream) + slot * block.hidden);
  }
  HWY_INLINE void set_gate(int slot, Vec v) const {
    at.store(v, block.gates.row(stream) + slot * block.hidden);
  }
  HWY_INLINE void set_gradient(int slot, Vec v) const {
    set_gate(slot, v);
    sums[slot] += v;
  }
  HWY_INLINE Vec product(int index) const {
    return Whole{at.offset + index * round_up(block.units, kLanes)}.load(block.product.row(stream));
  }
  HWY_INLINE Vec bias(int slot) const { return at.load(block.bias + slot * block.hidden); }
  HWY_INLINE Vec input(int slot) const {
    const Index row = block.ids != nullptr ? block.ids[stream] : stream;
    return at.load(block.input.row(row) + slot * block.hidden) + bias(slot);
  }
  HWY_INLINE void set_output(Vec h) const {
    set(block.h, h);
    if (block.y) set(block.y, h);
  }
};

template <Stage kStage, class Lanes>
HWY_INLINE void step_forward(const CellBlock& block, const Units<Lanes>& u) {
  if constexpr (kStage == Stage::rnn) {
    u.set_output(tanh(u.input(0) + u.product(0)));
  } else if constexpr (kStage == Stage::lstm) {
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
    u.set_output(o * tanh(c));
  } else if constexpr (kStage == Stage::reset_candidate) {
    const Vec n = tanh(u.input(2) + u.product(0));
    u.set_gate(2, n);
    u.set_output(hn::MulAdd(u.gate(1), u.get(block.h_before) - n, n));
  } else {
    const Vec r = sigmoid(u.input(0) + u.product(0));
    const Vec z = sigmoid(u.input(1) + u.product(1));
    const Vec h = u.get(block.h_before);
    if constexpr (kStage == Stage::gru) {
      const Vec b_n = u.product(2) + u.bias(3);
      const Vec n = tanh(hn::MulAdd(r, b_n, u.input(2)));
      u.set_gate(2, n);
      u.set_gate(3, b_n);
      u.set_output(hn::MulAdd(z, h - n, n));
    } else {
      u.set_gate(3, r * h);
    }
    u.set_gate(0, r);
    u.set_gate(1, z);
  }
}

template <Stage kStage, class Lanes>
HWY_INLINE void step_backward(const CellBlock& block, const Units<Lanes>& u) {
  if constexpr (kStage == Stage::rnn) {
    u.set_gradient(0, (u.get(block.y) + u.product(0)) * tanh_slope(u.get(block.h)));
  } else if constexpr (kStage == Stage::lstm) {
    const Vec i = u.gate(0), f = u.gate(1), g = u.gate(2), o = u.gate(3);
    const Vec dh = u.get(block.y) + u.product(0);
    const Vec squashed = tanh(u.get(block.c));
    const Vec dc = hn::MulAdd(dh * o, tanh_slope(squashed), u.get(block.carry));
    u.set_gradient(1, dc * u.get(block.c_before) * sigmoid_slope(f));
    u.set_gradient(0, dc * g * sigmoid_slope(i));
    u.set_gradient(2, dc * i * tanh_slope(g));
    u.set_gradient(3, dh * squashed * sigmoid_slope(o));
    u.set(block.carry, dc * f);
  } else if constexpr (kStage == Stage::reset_gates) {
    const Vec r = u.gate(0);
    const Vec d_rh = u.product(0);
    u.set(block.carry, hn::MulAdd(d_rh, r, u.get(block.carry)));
    u.set_gradient(0, d_rh * u.get(block.h_before) * sigmoid_slope(r));
  } else {
    const Vec z = u.gate(1), n = u.gate(2);
    const Vec dh = u.get(block.y) + u.product(0) + u.get(block.carry);
    const Vec dn = hn::NegMulAdd(dh, z, dh) * tanh_slope(n);
    const Vec dz = dh * (u.get(block.h_before) - n) * sigmoid_slope(z);
    if constexpr (kStage == Stage::gru) {
      const Vec r = u.gate(0);
      u.set_gradient(0, dn * u.gate(3) * sigmoid_slope(r));
      u.set_gradient(3, dn * r);
    }
    u.set_gradient(1, dz);
    u.set_gradient(2, dn);
    u.set(block.carry, dh * z);
  }
}

template <bool kForward, Stage kStage>
void run_stage(const CellBlock& shared) {
  for_vectors(shared.units, [&](auto at) HWY_ATTR {
    const CellBlock block = shared;  // a copy cannot alias the stores
    const Vec zero = hn::Zero(kFloats);
    Vec sums[4] = {zero, zero, zero, zero};
    for (Index stream = 0; stream < block.streams; ++stream) {
      const Units<decltype(at)> units{block, stream, at, sums};
      if constexpr (kForward) {
        step_forward<kStage>(block, units);
      } else {
        step_backward<kStage>(block, units);
      }
    }
    constexpr int kSummed = kForward ? 0 : (kStage == Stage::rnn ? 1 : 4);
#pragma GCC unroll 4
    for (int slot = 0; slot < kSummed; ++slot) {
      float* total = block.sums + slot * block.hidden;
      at.store(at.load(total) + sums[slot], total);
    }
  });
}

template <bool kForward>
void run_cell(Stage stage, const CellBlock& block) {
  switch (stage) {
    case Stage::rnn:
      return run_stage<kForward, Stage::rnn>(block);
    case Stage::lstm:
      return run_stage<kForward, Stage::lstm>(block);
    case Stage::gru:
      return run_stage<kForward, Stage::gru>(block);
    case Stage::reset_gates:
      return run_stage<kForward, Stage::reset_gates>(block);
    case Stage::reset_candidate:
      return run_stage<kForward, Stage::reset_candidate>(block);
  }
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
