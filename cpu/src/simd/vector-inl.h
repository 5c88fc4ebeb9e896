// Vectors of floats: loops with partial ends, and the activation functions.
// Highway includes this once for each instruction set, so the guard toggles.
#if defined(CAIRNN_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAIRNN_SIMD_VECTOR_INL_H
#undef CAIRNN_SIMD_VECTOR_INL_H
#else
#define CAIRNN_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>

#include "simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Vec = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr Words kWords;
constexpr Index kLanes = hn::MaxLanes(kFloats);
static_assert(kLanes * kPanelVectors <= kWidestPanel);

HWY_INLINE Vec splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float sum_of(Vec v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

/// All lanes of the vector at an offset from any pointer.
struct Whole {
  Index offset = 0;

  HWY_INLINE Vec load(const float* base) const { return hn::LoadU(kFloats, base + offset); }
  HWY_INLINE void store(Vec v, float* base) const { hn::StoreU(v, kFloats, base + offset); }
  HWY_INLINE Vec or_else(Vec v, Vec /*outside*/) const { return v; }
};

/// The first `count` lanes. The others load as zeros.
struct Part {
  Index offset = 0;
  Index count = 0;

#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_NOINLINE Vec load(const float* base) const {
    float lanes[kLanes] = {};
    std::memcpy(lanes, base + offset, count * sizeof(float));
    return hn::LoadU(kFloats, lanes);
  }
  HWY_NOINLINE void store(Vec v, float* base) const {
    float lanes[kLanes];
    hn::StoreU(v, kFloats, lanes);
    std::memcpy(base + offset, lanes, count * sizeof(float));
  }
#else
  HWY_INLINE Vec load(const float* base) const {
    return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, base + offset);
  }
  HWY_INLINE void store(Vec v, float* base) const {
    hn::BlendedStore(v, hn::FirstN(kFloats, count), kFloats, base + offset);
  }
#endif
  HWY_INLINE Vec or_else(Vec v, Vec outside) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), v, outside);
  }
};

/// Covers [0, count) with calls of visit(Whole), and one of visit(Part) for what is left.
template <class Visit>
HWY_INLINE HWY_FLATTEN void for_vectors(Index count, const Visit& visit) {
  Index offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) visit(Whole{offset});
  if (kLanes > 1 && offset < count) visit(Part{offset, count - offset});
}

/// Keeps a NaN, so that it reaches the loss.
HWY_INLINE Vec clamp(Vec x, Vec low, Vec high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
  return hn::Min(high, hn::Max(low, x));  // x86 returns the second operand if either is NaN
#else
  return hn::IfThenElse(x < low, low, hn::IfThenElse(x > high, high, x));
#endif
}

/// e^(factor x) = scale (1 + excess), where scale is a power of two, or 0 on underflow.
struct Exponential {
  Vec scale, excess;

  HWY_INLINE Exponential(float factor, Vec x) {
    constexpr double kLn2 = 0.6931471805599453;
    const Vec power = clamp(x * splat(factor / kLn2), splat(-127), splat(126));
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it, with the bias, in the low bits.
    const Vec shifter = splat(0x1.8p23F + 127);
    const Vec shifted = power + shifter;
    scale = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
    // Six terms of Taylor's series for 2^f - 1 are within 1.3e-7 for |f| <= 1/2.
    const Vec f = power - (shifted - shifter);
    constexpr double k2 = kLn2 * kLn2 / 2, k3 = k2 * kLn2 / 3, k4 = k3 * kLn2 / 4,
                     k5 = k4 * kLn2 / 5, k6 = k5 * kLn2 / 6;
    Vec sum = hn::MulAdd(splat(k6), f, splat(k5));
    sum = hn::MulAdd(sum, f, splat(k4));
    sum = hn::MulAdd(sum, f, splat(k3));
    sum = hn::MulAdd(sum, f, splat(k2));
    excess = hn::MulAdd(sum, f, splat(kLn2)) * f;
  }

  /// The exponential plus a constant, without cancellation near x = 0.
  HWY_INLINE Vec plus(float constant) const {
    return hn::MulAdd(scale, excess, scale + splat(constant));
  }
};

HWY_INLINE Vec sigmoid(Vec x) { return splat(1) / Exponential(-1, x).plus(1); }

HWY_INLINE Vec tanh(Vec x) {
  const Vec less_one = Exponential(2, x).plus(-1);
  return less_one / (less_one + splat(2));
}

/// The derivatives, from the functions' values.
HWY_INLINE Vec sigmoid_slope(Vec y) { return hn::NegMulAdd(y, y, y); }
HWY_INLINE Vec tanh_slope(Vec y) { return hn::NegMulAdd(y, y, splat(1)); }

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
