#pragma once

#include <vector>

#include "rnn/shard_pass.h"

namespace cairnn::cpu {

/// Runs calls of one direction of a layer on the team, one at a time. It holds their work space;
/// all that outlasts a call is in the caller's activations.
class LayerRunner {
 public:
  /// `layer` must outlive it. There is an extent for each group. allocator_of(task) gives a task's
  /// work space, which others may use between calls.
  template <class AllocatorOf>
  LayerRunner(const RnnLayer& layer, std::span<const Extent> extents, bool reverse,
              const AllocatorOf& allocator_of)
      : layer_(layer) {
    const int shards = layer.division.shards;
    const RnnSpec& spec = layer.spec;
    rooms_.reserve(extents.size());
    passes_.reserve(layer.division.tasks());
    for (const Extent& extent : extents) {
      GroupRoom& room = rooms_.emplace_back(GroupRoom{extent});
      for (int shard = 0; shard < shards; ++shard) {
        const int task = static_cast<int>(passes_.size());
        Allocator& allocator = allocator_of(task);
        if (layer.use.backward)
          room.of_steps.add_shard(shards, extent.streams, spec.hidden_size, allocator);
        if (layer.use.input_gradient && !spec.one_hot) {
          room.of_inputs.add_shard(shards, extent.chunk_rows, spec.input_size, allocator);
        }
        passes_.emplace_back(layer, room, task, reverse, allocator);
      }
    }
  }

  void forward(const LayerArguments& call, const LayerResults& results) {
    run([&](int task, Index phase) { return passes_[task].forward(phase, call, results); });
  }

  void backward(const LayerArguments& call, const LayerGradients& gradients) {
    run([&](int task, Index phase) { return passes_[task].backward(phase, call, gradients); });
    // The groups' shares are added in one order, so the sum repeats bit for bit.
    const Division& division = layer_.division;
    layer_.for_pieces([&](int shard, int piece) {
      for (int group = 0; group < division.groups; ++group) {
        passes_[group * division.shards + shard].hand_in(piece, gradients.weights,
                                                         gradients.overwrites && group == 0);
      }
    });
  }

 private:
  template <class Phase>
  void run(const Phase& phase) const {
    layer_.gemm.team().run_in_phases(layer_.division.tasks(), layer_.division.shards, phase);
  }

  const RnnLayer& layer_;
  std::vector<GroupRoom> rooms_;
  std::vector<ShardPass> passes_;
};

}  // namespace cairnn::cpu
