#pragma once

// The optimizer's update: one pass for the norm, and one for everything else.

#include <algorithm>
#include <cmath>

#include "base/simd.h"
#include "threads/team.h"

namespace cairnn::cpu {

/// `state` already counts this update.
inline AdamFactors factors_of(const AdamUpdate& update, const StepState& state) {
  const auto updates = static_cast<double>(state.updates);
  const double rate = state.learning_rate;
  const double clip =
      update.max_norm > 0 ? std::min(1.0, update.max_norm / (state.gradient_norm + 1e-6)) : 1.0;
  const double average_decay =
      std::min<double>(update.average_decay, (1 + updates) / (10 + updates));
  return {
      .gradient_scale = static_cast<float>(clip / state.last.loss_count),
      .beta1 = update.beta1,
      .beta2 = update.beta2,
      .epsilon = update.epsilon,
      .decay = static_cast<float>(1 - rate * update.weight_decay),
      .step_size =
          static_cast<float>(update.sgd ? rate : rate / (1 - std::pow(update.beta1, updates))),
      .root_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(update.beta2, updates))),
      .average_weight = static_cast<float>(1 - average_decay),
  };
}

inline void update_by_adam(const Simd& simd, Team& team, const AdamUpdate& update) {
  const float loss_count = update.tally->loss_count;
  const Index count = update.values.elements();
  float* gradients = update.gradients.as();
  const double squares = team.sum_shares(count, kLeastElements, kLine, [&](Range part) {
    return simd.sum_squares(1 / loss_count, gradients + part.begin, part.size());
  });
  if (!count_step(update, static_cast<float>(std::sqrt(squares)))) {
    std::fill_n(gradients, count, 0.0F);
    return;
  }
  const AdamFactors factors = factors_of(update, *update.state);
  constexpr Index kGrain = AdamUpdate::kFrozenGrain;
  const std::uint8_t* frozen = update.frozen.as<std::uint8_t>();
  team.for_shares(count, kLeastElements, kGrain, [&](Range part) {
    Index begin = part.begin;
    for (Index i = part.begin; frozen != nullptr && i < part.end; i += kGrain) {
      if (frozen[i / kGrain] == 0) continue;
      if (begin < i) simd.adam(update, factors, {begin, i});
      begin = i + kGrain;
    }
    if (begin < part.end) simd.adam(update, factors, {begin, part.end});
  });
}

}  // namespace cairnn::cpu
