// What the cells share. A cell gives the arithmetic of one vector of units, and this applies it to
// a block of a recurrent product while that is in the L1 cache.
// Highway includes this once for each instruction set, so the guard toggles.
#if defined(CAIRNN_CPU_STAGE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAIRNN_CPU_STAGE_INL_H
#undef CAIRNN_CPU_STAGE_INL_H
#else
#define CAIRNN_CPU_STAGE_INL_H
#endif

#include "base/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

/// One vector of units of one sequence.
template <class Lanes>
struct Units {
  const CellBlock& block;
  Index sequence;
  Lanes at;
  Vec* sums;  ///< of each slot's gradient, over the batch so far

  HWY_INLINE Vec get(const Matrix& matrix) const { return at.load(matrix.row(sequence)); }
  HWY_INLINE void set(const Matrix& matrix, Vec v) const { at.store(v, matrix.row(sequence)); }

  HWY_INLINE Vec gate(int slot) const {
    return at.load(block.gates.row(sequence) + slot * block.hidden);
  }
  HWY_INLINE void set_gate(int slot, Vec v) const {
    at.store(v, block.gates.row(sequence) + slot * block.hidden);
  }
  HWY_INLINE void set_gradient(int slot, Vec v) const {
    set_gate(slot, v);
    sums[slot] += v;
  }
  HWY_INLINE Vec product(int index) const {
    return Whole{at.offset + index * round_up(block.units, kLanes)}.load(
        block.product.row(sequence));
  }
  HWY_INLINE Vec bias(int slot) const { return at.load(block.bias + slot * block.hidden); }
  HWY_INLINE Vec bare_input(int slot) const {
    const Index row = block.ids != nullptr ? block.ids[sequence] : sequence;
    return at.load(block.input.row(row) + slot * block.hidden);
  }
  HWY_INLINE Vec input(int slot) const { return bare_input(slot) + bias(slot); }
  HWY_INLINE void set_output(Vec h) const {
    set(block.h, h);
    if (block.y) set(block.y, h);
  }
};

template <class Math, bool kForward>
void run_stage(const CellBlock& shared) {
  for_vectors(shared.units, [&](auto at) HWY_ATTR {
    const CellBlock block = shared;  // a copy cannot alias the stores
    Vec sums[Math::kSlots];
#pragma GCC unroll 8
    for (Vec& sum : sums) sum = hn::Zero(kFloats);
    for (Index sequence = 0; sequence < block.batch; ++sequence) {
      const Units<decltype(at)> units{block, sequence, at, sums};
      kForward ? Math::forward(block, units) : Math::backward(block, units);
    }
    // Two short chains of dependent instructions overlap better than a long one.
    if constexpr (kForward && requires(Units<Whole> units) { Math::finish(block, units); }) {
      for (Index sequence = 0; sequence < block.batch; ++sequence) {
        Math::finish(block, Units<decltype(at)>{block, sequence, at, sums});
      }
    }
#pragma GCC unroll 8
    for (int slot = 0; slot < (kForward ? 0 : Math::kSlots); ++slot) {
      float* total = block.sums + slot * block.hidden;
      at.store(at.load(total) + sums[slot], total);
    }
  });
}

/// `Math` has the cell's kSlots, and forward and backward functions of a block and its Units. It
/// may leave the end of the forward work to `finish`.
template <class Math>
constexpr CellStage stage_of(Index first_gate, Index gates) {
  return {run_stage<Math, true>, run_stage<Math, false>, first_gate, gates};
}

struct ProjectionMath {
  static constexpr int kSlots = 1;

  static HWY_INLINE void forward(const CellBlock& /*block*/, const auto& u) {
    u.set_output(u.product(0));
  }
  static HWY_INLINE void backward(const CellBlock& block, const auto& u) {
    u.set_gradient(0, u.get(block.y) + u.product(0));
  }
};

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
