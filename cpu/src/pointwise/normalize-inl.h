// Layer normalisation of one row, for the tape's operation and for the cell.
// Highway includes this once for each instruction set, so the guard toggles.
#if defined(CAIRNN_CPU_NORMALIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CAIRNN_CPU_NORMALIZE_INL_H
#undef CAIRNN_CPU_NORMALIZE_INL_H
#else
#define CAIRNN_CPU_NORMALIZE_INL_H
#endif

#include <cmath>

#include "base/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

struct Moments {
  float mean;
  float scale;  ///< one over the deviation

  HWY_INLINE Vec normalized(Vec x) const { return (x - splat(mean)) * splat(scale); }
};

template <class Term>
HWY_INLINE float mean_of(Index count, const Term& term) {
  Vec sum = hn::Zero(kFloats);
  for_vectors(count, [&](auto at) HWY_ATTR { sum += at.or_else(term(at), hn::Zero(kFloats)); });
  return sum_of(sum) / static_cast<float>(count);
}

/// In two passes, since the mean of the squares loses a small variance beside a large mean.
inline Moments moments_of(const float* x, Index count, float epsilon) {
  const float mean = mean_of(count, [&](auto at) HWY_ATTR { return at.load(x); });
  const float variance = mean_of(count, [&](auto at) HWY_ATTR {
    const Vec distance = at.load(x) - splat(mean);
    return distance * distance;
  });
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

/// y(at) loads normalised values, and dy(at) their gradients.
template <class Values, class Gradients>
HWY_INLINE void back_through_norm(const Values& y, const Gradients& dy, float scale, Index count,
                                  float* dx) {
  const Vec shift = splat(mean_of(count, dy));
  const Vec stretch = splat(mean_of(count, [&](auto at) HWY_ATTR { return dy(at) * y(at); }));
  for_vectors(count, [&](auto at) HWY_ATTR {
    at.store(hn::NegMulAdd(y(at), stretch, dy(at) - shift) * splat(scale), dx);
  });
}

inline float normalize(const float* x, Index count, float epsilon, float* y) {
  const Moments moments = moments_of(x, count, epsilon);
  for_vectors(count, [&](auto at) HWY_ATTR { at.store(moments.normalized(at.load(x)), y); });
  return moments.scale;
}

inline void normalize_backward(const float* y, float scale, Index count, float* dy) {
  back_through_norm([&](auto at) HWY_ATTR { return at.load(y); },
                    [&](auto at) HWY_ATTR { return at.load(dy); }, scale, count, dy);
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
