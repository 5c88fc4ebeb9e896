#pragma once

#include <span>
#include <vector>

#include "rnn/layer.h"

namespace cairnn::cpu {

/// The stride of rows that are kept for a whole call. Padding would multiply a narrow layer's
/// memory.
constexpr Index kept_stride(Index columns) {
  return columns <= 2 * kLine ? columns : padded_stride(columns);
}

/// What one direction of a layer leaves for its backward pass, in the rows of each group's
/// Schedule. Without training, it has room for one chunk of gates and two steps of states.
struct Activations {
  /// h and c hold the initial state, and then each step's. A schedule that is not direct also has
  /// the state before each row.
  struct OfGroup {
    Buffer h, h_before;
    Buffer passed;  ///< from a step's first stage to its second
  };
  struct OfShard {
    Buffer gates, c, c_before;
  };

  Activations(const Simd& simd, const RnnSpec& layer, const Division& division,
              std::span<const Extent> extents, Allocator& allocator) {
    const CpuCell cell = simd.cell(layer.cell);
    groups.reserve(division.groups);
    tasks.reserve(division.tasks());
    for (const Extent& extent : extents) {
      const auto states = [&](bool is_needed, Index more_rows, Index columns) {
        const Index rows = layer.training ? extent.rows + more_rows : 2 * extent.streams;
        return is_needed ? Buffer(rows, kept_stride(columns), allocator) : Buffer();
      };
      const bool has_c = describe(layer.cell).has_cell_state;
      groups.push_back(
          {states(true, extent.streams, layer.width()), states(!extent.is_direct, 0, layer.width()),
           states(cell.stages.size() > 1 || layer.projection_size > 0, 0, layer.hidden_size)});
      for (int shard = 0; shard < division.shards; ++shard) {
        const Index units = division.units_of(shard, layer.hidden_size).size();
        tasks.push_back(
            {Buffer(layer.training ? extent.rows : extent.chunk_rows,
                    kept_stride(slot_columns_of(cell, layer, division, shard)), allocator),
             states(has_c, extent.streams, units), states(has_c && !extent.is_direct, 0, units)});
      }
    }
  }

  std::vector<OfGroup> groups;
  std::vector<OfShard> tasks;
};

}  // namespace cairnn::cpu
