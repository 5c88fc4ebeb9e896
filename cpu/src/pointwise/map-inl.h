// StridedKernels' maps and reductions, over contiguous runs.

#include <hwy/contrib/math/math-inl.h>

#include <limits>

#include "base/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Highway's functions hold only for finite arguments whose results are finite.

HWY_INLINE Vec any_exp(Vec x) {
  const Vec finite = hn::Exp(kFloats, clamp(x, splat(-105), splat(89)));
  return hn::IfThenElse(x < splat(89), finite, x * splat(kInfinity));
}

HWY_INLINE Vec any_log(Vec x) {
  const Vec zero = hn::Zero(kFloats);
  const Vec otherwise = hn::IfThenElse(x == zero, splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(x > zero, x < splat(kInfinity)), hn::Log(kFloats, x), otherwise);
}

/// Keeps a NaN of either.
HWY_INLINE Vec larger(Vec a, Vec b) { return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b); }

inline void map(Map op, float constant, const float* first, const float* second, Index count,
                float* y) {
  const Vec k = splat(constant), zero = hn::Zero(kFloats), one = splat(1);
  const Vec lowest = splat(-kInfinity);
  const auto each = [&](const auto& f) HWY_ATTR {
    for_vectors(count, [&](auto at) HWY_ATTR { at.store(f(at.load(first), at.load(second)), y); });
  };
  switch (op) {
    case Map::fill:
      return each([&](Vec, Vec) HWY_ATTR { return k; });
    case Map::copy:
      return each([](Vec a, Vec) HWY_ATTR { return a; });
    case Map::add:
      return each([](Vec a, Vec b) HWY_ATTR { return a + b; });
    case Map::subtract:
      return each([](Vec a, Vec b) HWY_ATTR { return a - b; });
    case Map::multiply:
      return each([](Vec a, Vec b) HWY_ATTR { return a * b; });
    case Map::divide:
      return each([](Vec a, Vec b) HWY_ATTR { return a / b; });
    case Map::divide_or_zero:
      return each([&](Vec a, Vec b) HWY_ATTR { return hn::IfThenZeroElse(b == zero, a / b); });
    case Map::scale:
      return each([&](Vec a, Vec) HWY_ATTR { return k * a; });
    case Map::keep:
      return each([&](Vec a, Vec b) HWY_ATTR { return hn::IfThenElse(b == zero, k, a); });
    case Map::replace_lowest:
      return each([&](Vec a, Vec) HWY_ATTR { return hn::IfThenElse(a == lowest, k, a); });
    case Map::equal:
      return each([&](Vec a, Vec b) HWY_ATTR { return hn::IfThenElseZero(a == b, one); });
    case Map::not_negative:
      return each([&](Vec a, Vec) HWY_ATTR { return hn::IfThenElseZero(a >= zero, one); });
    case Map::from_integer:
      return each([](Vec a, Vec) HWY_ATTR {
        return hn::ConvertTo(kFloats, hn::BitCast(hn::RebindToSigned<Floats>(), a));
      });
    case Map::exp:
      return each([](Vec a, Vec) HWY_ATTR { return any_exp(a); });
    case Map::exp_difference:
      return each([&](Vec a, Vec b)
                      HWY_ATTR { return hn::IfThenZeroElse(a == lowest, any_exp(a - b)); });
    case Map::log:
      return each([](Vec a, Vec) HWY_ATTR { return any_log(a); });
    case Map::sqrt:
      return each([](Vec a, Vec) HWY_ATTR { return hn::Sqrt(a); });
    case Map::abs:
      return each([](Vec a, Vec) HWY_ATTR { return hn::Abs(a); });
    case Map::softplus:
      return each([&](Vec a, Vec) HWY_ATTR {
        return relu(a) + hn::Log1p(kFloats, any_exp(zero - hn::Abs(a)));
      });
    case Map::huber:
      return each([&](Vec a, Vec) HWY_ATTR {
        const Vec bent = clamp(hn::Abs(a), zero, k);
        return bent * hn::NegMulAdd(splat(0.5F), bent, hn::Abs(a));
      });
    case Map::times_sign:
      return each([&](Vec a, Vec b) HWY_ATTR {
        return hn::IfThenZeroElse(b == zero, hn::IfThenElse(b < zero, zero - a, a));
      });
    case Map::times_sigmoid:
      return each([&](Vec a, Vec b) HWY_ATTR { return a / (one + any_exp(zero - b)); });
    case Map::times_clamped:
      return each([&](Vec a, Vec b) HWY_ATTR { return a * clamp(b, zero - k, k); });
  }
}

inline void reduce_into(Reduction op, const float* x, Index count, float* y) {
  for_vectors(count, [&](auto at) HWY_ATTR {
    const Vec a = at.load(y), b = at.load(x);
    at.store(op == Reduction::sum ? a + b : larger(a, b), y);
  });
}

inline float reduce_run(Reduction op, const float* x, Index count, float start) {
  const Vec neutral = splat(op == Reduction::sum ? 0 : -kInfinity);
  Vec so_far = neutral;
  for_vectors(count, [&](auto at) HWY_ATTR {
    const Vec v = at.or_else(at.load(x), neutral);
    so_far = op == Reduction::sum ? so_far + v : larger(so_far, v);
  });
  if (op == Reduction::sum) return start + sum_of(so_far);
  if (!hn::AllFalse(kFloats, hn::IsNaN(so_far))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(larger(splat(start), hn::MaxOfLanes(kFloats, so_far)));
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
