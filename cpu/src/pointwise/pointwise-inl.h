// Routines over flat ranges: pointwise operations, dropout, the loss and the update.

#include <cmath>
#include <limits>

#include "base/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

inline void unary(Unary op, const float* x, Index count, float* y) {
  for_vectors(count, [&](auto at) HWY_ATTR {
    const Vec v = at.load(x);
    if (op == Unary::relu) {
      at.store(relu(v), y);
    } else {
      at.store(op == Unary::tanh ? tanh(v) : sigmoid(v), y);
    }
  });
}

inline void unary_backward(Unary op, const float* y, const float* dy, Index count, float* dx) {
  for_vectors(count, [&](auto at) HWY_ATTR {
    const Vec v = at.load(y);
    if (op == Unary::relu) {
      at.store(through_relu(v, at.load(dy)), dx);
    } else {
      at.store(at.load(dy) * (op == Unary::tanh ? tanh_slope(v) : sigmoid_slope(v)), dx);
    }
  });
}

inline void binary(Binary op, const float* a, const float* b, Index count, float* y) {
  for_vectors(count, [&](auto at) HWY_ATTR {
    const Vec u = at.load(a), v = at.load(b);
    at.store(op == Binary::add ? u + v : (op == Binary::subtract ? u - v : u * v), y);
  });
}

inline void scale(float factor, const float* x, Index count, float* y) {
  for_vectors(count, [&](auto at) HWY_ATTR { at.store(at.load(x) * splat(factor), y); });
}

/// Philox4x32-7 of kLanes counters that differ in their first word, as 8 kLanes 16-bit draws.
HWY_INLINE void philox(std::uint64_t key, const std::array<std::uint32_t, 4>& first,
                       std::uint16_t* draws) {
  using Word = hn::Vec<Words>;
  const auto high_half = [](Word a, Word b) HWY_ATTR {
#if HWY_TARGET == HWY_SCALAR
    return hn::Set(kWords, static_cast<std::uint32_t>(hn::GetLane(hn::MulEven(a, b)) >> 32));
#else
    const auto even = hn::ShiftRight<32>(hn::MulEven(a, b));
    const auto odd = hn::MulEven(hn::DupOdd(a), b);
    return hn::OddEven(hn::BitCast(kWords, odd), hn::BitCast(kWords, even));
#endif
  };
  const Word m0 = hn::Set(kWords, 0xD2511F53), m1 = hn::Set(kWords, 0xCD9E8D57);
  Word w0 = hn::Iota(kWords, first[0]), w1 = hn::Set(kWords, first[1]);
  Word w2 = hn::Set(kWords, first[2]), w3 = hn::Set(kWords, first[3]);
  auto key0 = static_cast<std::uint32_t>(key), key1 = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 7; ++round) {
    const Word next0 = high_half(w2, m1) ^ w1 ^ hn::Set(kWords, key0);
    const Word next2 = high_half(w0, m0) ^ w3 ^ hn::Set(kWords, key1);
    w1 = w2 * m1;
    w3 = w0 * m0;
    w0 = next0;
    w2 = next2;
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  std::uint32_t words[4 * kLanes];
  hn::StoreInterleaved4(w0, w1, w2, w3, kWords, words);
  std::memcpy(draws, words, sizeof(words));
}

inline void dropout(const DropoutMask& mask, std::uint32_t step, std::uint32_t sequence,
                    const float* x, Index count, float* y) {
  constexpr Index kDraws = 8 * kLanes;
  const hn::RebindToSigned<Floats> ints;
  const auto least = hn::Set(ints, static_cast<int>(std::lround(mask.rate * 65536)));
  const Vec factor = splat(1 / (1 - mask.rate));
  std::uint16_t draws[kDraws];
  for (Index first = 0; first < count; first += kDraws) {
    const auto group = static_cast<std::uint32_t>(first / 8);
    philox(mask.key, {group, step, mask.first_stream + sequence, *mask.batch_count}, draws);
    for_vectors(std::min(kDraws, count - first), [&](auto at) HWY_ATTR {
      const auto draw = hn::LoadU(hn::Rebind<std::uint16_t, Floats>(), draws + at.offset);
      const auto dropped = hn::RebindMask(kFloats, hn::PromoteTo(ints, draw) < least);
      at.store(hn::IfThenZeroElse(dropped, at.load(x + first) * factor), y + first);
    });
  }
}

inline float cross_entropy(const float* logits, Index count, Index target, float* dlogits) {
  const float chosen = logits[target];
  Vec top = splat(-std::numeric_limits<float>::infinity());
  for_vectors(count,
              [&](auto at) HWY_ATTR { top = hn::Max(top, at.or_else(at.load(logits), top)); });
  top = hn::MaxOfLanes(kFloats, top);
  Vec sums = hn::Zero(kFloats);
  for_vectors(count, [&](auto at) HWY_ATTR {
    const Vec weight = exp_of_negative(at.load(logits) - top);
    sums += at.or_else(weight, hn::Zero(kFloats));
    if (dlogits != nullptr) at.store(weight, dlogits);
  });
  const float sum = sum_of(sums);
  if (dlogits != nullptr) {
    scale(1 / sum, dlogits, count, dlogits);
    dlogits[target] -= 1;
  }
  return std::log(sum) + (hn::GetLane(top) - chosen);
}

inline double sum_squares(float factor, const float* x, Index count) {
  // Short runs in fp32 keep the rounding error small, and overlap in the pipeline.
  constexpr Index kRun = 32 * kLanes;
  double total = 0;
  for (Index first = 0; first < count; first += kRun) {
    Vec sum = hn::Zero(kFloats);
    for_vectors(std::min(kRun, count - first), [&](auto at) HWY_ATTR {
      const Vec v = at.load(x + first) * splat(factor);
      sum = hn::MulAdd(v, v, sum);
    });
    total += sum_of(sum);
  }
  return total;
}

inline void adam(const AdamUpdate& update, const AdamFactors& factors, Range range) {
  const AdamFactors k = factors;
  float* values = update.values.as() + range.begin;
  float* gradients = update.gradients.as() + range.begin;
  float* first = update.first_moment.as() + range.begin;
  float* second = update.sgd ? nullptr : update.second_moment.as() + range.begin;
  float* average = update.average ? update.average.as() + range.begin : nullptr;
  for_vectors(range.size(), [&](auto at) HWY_ATTR {
    const Vec g = at.load(gradients) * splat(k.gradient_scale);
    const Vec fresh = second == nullptr ? g : splat(1 - k.beta1) * g;
    Vec direction = hn::MulAdd(splat(k.beta1), at.load(first), fresh);
    at.store(direction, first);
    if (second != nullptr) {
      const Vec v = hn::MulAdd(splat(k.beta2), at.load(second), splat(1 - k.beta2) * g * g);
      at.store(v, second);
      direction = direction / hn::MulAdd(hn::Sqrt(v), splat(k.root_scale), splat(k.epsilon));
    }
    const Vec value =
        hn::NegMulAdd(splat(k.step_size), direction, at.load(values) * splat(k.decay));
    at.store(hn::Zero(kFloats), gradients);
    at.store(value, values);
    if (average != nullptr) {
      const Vec before = at.load(average);
      at.store(hn::MulAdd(splat(k.average_weight), value - before, before), average);
    }
  });
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
