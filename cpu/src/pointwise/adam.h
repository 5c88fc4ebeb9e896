#pragma once

// The optimizer's update: one pass for the norm, and one for everything else.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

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

/// `squares` is work space.
inline void update_by_adam(const Simd& simd, Team& team, const AdamUpdate& update,
                           std::vector<double>& squares) {
  constexpr Index kBlock = Homes::kBlock, kGrain = AdamUpdate::kFrozenGrain;
  static_assert(kBlock % kGrain == 0);
  const Index count = update.values.elements();
  const int tasks = team.tasks_for(count, kLeastElements / 2);
  const auto ranges = team.homes().divide(update.values.as(), count, tasks);
  float* gradients = update.gradients.as();

  // Each block has a sum of its own, so the norm does not depend on the homes.
  squares.resize(divide_up(count, kBlock));
  const float factor = 1 / update.tally->loss_count;
  team.run(tasks, [&](int task) {
    for (const Range& range : ranges[task]) {
      for (Index i = range.begin; i < range.end; i += kBlock) {
        squares[i / kBlock] = simd.sum_squares(factor, gradients + i, std::min(kBlock, count - i));
      }
    }
  });
  const double norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
  if (!count_step(update, static_cast<float>(norm))) {
    std::fill_n(gradients, count, 0.0F);
    return;
  }
  const AdamFactors factors = factors_of(update, *update.state);
  const std::uint8_t* frozen = update.frozen.as<std::uint8_t>();
  team.run(tasks, [&](int task) {
    // The first layer comes last, since it is the first to be needed again.
    for (auto next = ranges[task].rbegin(); next != ranges[task].rend(); ++next) {
      const Range range = *next;
      Index begin = range.begin;
      for (Index i = range.begin; frozen != nullptr && i < range.end; i += kGrain) {
        if (frozen[i / kGrain] == 0) continue;
        if (begin < i) simd.adam(update, factors, {begin, i});
        begin = i + kGrain;
      }
      if (begin < range.end) simd.adam(update, factors, {begin, range.end});
    }
  });
}

}  // namespace cairnn::cpu
