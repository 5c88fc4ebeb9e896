// Vectors of floats: loops with partial ends, and the activation functions.
// Highway includes this once for each instruction set, so the guard toggles.
#if defined(CAIRNN_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAIRNN_CPU_VECTOR_INL_H
#undef CAIRNN_CPU_VECTOR_INL_H
#else
#define CAIRNN_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>

#include "base/simd.h"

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

/// The even and the odd lanes of two vectors laid end to end.
HWY_INLINE void unzip(Vec first, Vec second, Vec& even, Vec& odd) {
#if HWY_TARGET == HWY_SCALAR
  even = first;
  odd = second;
#else
  even = hn::ConcatEven(kFloats, second, first);
  odd = hn::ConcatOdd(kFloats, second, first);
#endif
}

/// All lanes of the vector at an offset from any pointer.
struct Whole {
  Index offset = 0;

  HWY_INLINE Vec load(const float* base) const { return hn::LoadU(kFloats, base + offset); }
  HWY_INLINE void store(Vec v, float* base) const { hn::StoreU(v, kFloats, base + offset); }
  HWY_INLINE Vec or_else(Vec v, Vec /*outside*/) const { return v; }
};

/// Whether a masked access to the vector at `first` leaves the other lanes' memory alone.
HWY_INLINE bool can_mask([[maybe_unused]] const float* first) {
#if HWY_TARGET == HWY_AVX2
  // AMD allows a fault in a lane that is masked out, which can only be on another page.
  constexpr std::uintptr_t kPage = 4096;
  return reinterpret_cast<std::uintptr_t>(first) % kPage <= kPage - sizeof(Vec);
#else
  return !HWY_MEM_OPS_MIGHT_FAULT;
#endif
}

HWY_NOINLINE inline Vec load_by_copy(const float* first, Index count) {
  float lanes[kLanes] = {};
  std::memcpy(lanes, first, count * sizeof(float));
  return hn::LoadU(kFloats, lanes);
}

HWY_NOINLINE inline void store_by_copy(Vec v, float* first, Index count) {
  float lanes[kLanes];
  hn::StoreU(v, kFloats, lanes);
  std::memcpy(first, lanes, count * sizeof(float));
}

/// The first `count` lanes. The others load as zeros.
struct Part {
  Index offset = 0;
  Index count = 0;

  HWY_INLINE Vec load(const float* base) const {
    if (HWY_UNLIKELY(!can_mask(base + offset))) return load_by_copy(base + offset, count);
    return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, base + offset);
  }
  HWY_INLINE void store(Vec v, float* base) const {
    if (HWY_UNLIKELY(!can_mask(base + offset))) return store_by_copy(v, base + offset, count);
    hn::BlendedStore(v, hn::FirstN(kFloats, count), kFloats, base + offset);
  }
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

/// The coefficients start with the constant.
template <class... Higher>
HWY_INLINE Vec polynomial(Vec x, double constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

/// e^x for x <= 0, with a relative error of 2e-7 (1 + |x|).
HWY_INLINE Vec exp_of_negative(Vec x) {
  constexpr double kLn2 = 0.6931471805599453;
  const Vec power = clamp(x * splat(1 / kLn2), splat(-127), splat(0));
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it, with the bias, in the low bits.
  const Vec shifter = splat(0x1.8p23F + 127);
  const Vec shifted = power + shifter;
  const Vec scale = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  // Taylor's series for 2^f, where |f| <= 1/2.
  const Vec f = power - (shifted - shifter);
  constexpr double k2 = kLn2 * kLn2 / 2, k3 = k2 * kLn2 / 3, k4 = k3 * kLn2 / 4;
  constexpr double k5 = k4 * kLn2 / 5, k6 = k5 * kLn2 / 6;
  return scale * polynomial(f, 1, kLn2, k2, k3, k4, k5, k6);
}

/// k tanh(k x) for k = 1 / kDivisor, as a minimax ratio of polynomials. It is within 3.1e-7 of the
/// true value, never beyond +-k, and has half the latency of a route through the exponential.
template <int kDivisor>
HWY_INLINE Vec scaled_tanh(Vec x) {
  constexpr double k2 = 1.0 / (kDivisor * kDivisor), k4 = k2 * k2, k6 = k4 * k2, k8 = k4 * k4;
  x = clamp(x, splat(-8 * kDivisor), splat(8 * kDivisor));
  const Vec square = x * x;
  const Vec top = polynomial(square, k2, 0.134467945 * k4, 0.00357431266 * k6, 2.1939115e-5 * k8,
                             1.52924482e-8 * k8 * k2);
  const Vec bottom = polynomial(square, 1, 0.467801243 * k2, 0.0261748023 * k4, 3.4157178e-4 * k6,
                                8.54768871e-7 * k8);
  return x * top / bottom;
}

HWY_INLINE Vec tanh(Vec x) { return scaled_tanh<1>(x); }
HWY_INLINE Vec sigmoid(Vec x) { return scaled_tanh<2>(x) + splat(0.5F); }
HWY_INLINE Vec relu(Vec x) { return hn::IfThenZeroElse(x < hn::Zero(kFloats), x); }

/// The derivatives, from the functions' values.
HWY_INLINE Vec sigmoid_slope(Vec y) { return hn::NegMulAdd(y, y, y); }
HWY_INLINE Vec tanh_slope(Vec y) { return hn::NegMulAdd(y, y, splat(1)); }
HWY_INLINE Vec through_relu(Vec y, Vec dy) {
  return hn::IfThenZeroElse(y <= hn::Zero(kFloats), dy);
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
