#pragma once

// How threads share a stack. Moving a cache line between two cores can cost as much as a hundred
// vector multiply-adds, so each task keeps to its own data, in two ways that combine:
//
// - A *group* takes some of the streams through all steps, and waits for no other. It needs all the
//   weights, and makes its own share of their gradients.
// - A *shard* of a group takes some of the units, and so some rows of each gate's weights. Only it
//   touches those, their gradients and their gates. Shards exchange h, or its gradient, at each
//   step.

#include <vector>

#include "base/simd.h"
#include "cairnn/core/rnn_plan.h"
#include "rnn/schedule.h"

namespace cairnn::cpu {

struct Division {
  int groups = 1;
  int shards = 1;

  /// A group's tasks are neighbours. A lone task has the whole team for all but its steps.
  int tasks() const { return groups * shards; }
  /// A shard's part of `count` units. It shares no cache line with another.
  Range units_of(int shard, Index count) const { return share(count, shards, shard, kLine); }
};

/// The most inputs that any layer of a stack has, and the most weights of one of its directions.
Index widest_input(const RnnSpec& spec);
Index most_weights(const RnnSpec& spec);

/// The division that a model of its costs finds fastest. It depends on nothing but the arguments.
Division choose_division(const Simd& simd, const RnnSpec& spec, int threads);

/// A group's extent, with its chunk chosen.
Extent with_chunks(Extent extent, const RnnSpec& spec, const Division& division, int threads);

}  // namespace cairnn::cpu
