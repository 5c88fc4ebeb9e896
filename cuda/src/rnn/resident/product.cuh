#pragma once

// The product of a matrix that stays on the chip with a vector in shared memory. layout.h says
// which thread has what.
//
// Invariant: a barrier starts each product, and one ends it. Between them vectors are only read and
// sums only written, and outside them it is the other way round. So no other barrier is needed, and
// all the matrices can share one place for their sums.

#include "kernels/common.cuh"
#include "rnn/resident/layout.h"

namespace cairnn::cuda {

using TileColumn = Pack<kTileSide>;

__device__ inline int thread() { return static_cast<int>(threadIdx.x); }
__device__ inline float* shared_at(std::int64_t offset) {
  return dynamic_shared_memory() + static_cast<int>(offset);
}

/// A thread's share of a matrix, with up to `kHeld` tiles in registers. Every loop over those must
/// be unrolled, since registers have no addresses.
template <int kHeld>
class ResidentMatrix {
 public:
  /// All threads call it. A barrier must follow, before anything is written to the vector.
  __device__ ResidentMatrix(const TiledMatrix& matrix, const ResidentLayout& layout)
      : matrix_(matrix), layout_(layout) {
    const int length = matrix.parts * matrix.tiles * kTileSide;
    for (int i = thread(); i < length; i += layout.threads) operand(i) = 0;
    if (!has_tiles()) return;
    first_column_ = thread() / matrix.groups * matrix.tiles * kTileSide;
    const TileColumn* from = own_tiles(matrix.packed, matrix.tiles);
    for_held_tiles([&](int tile) {
      for (int k = tile * kTileSide; k < (tile + 1) * kTileSide; ++k) held_[k] = from[k * kWarp];
    });
    TileColumn* to = shared_tiles();
    for (int k = 0; k < matrix.shared_tiles * kTileSide; ++k) {
      to[k * kWarp] = from[(kHeld * kTileSide + k) * kWarp];
    }
  }

  __device__ float& operand(int column) const { return shared_at(matrix_.operand_at)[column]; }

  /// All threads call it. `meanwhile` is for traffic with global memory, which no other warp then
  /// waits for: while one warp computes addresses, its neighbours have sums to work on.
  template <class Work>
  __device__ void multiply(Work meanwhile) const {
    __syncthreads();  // the vector is whole
    meanwhile();
    if (has_tiles()) store(shared_at(layout_.sums_at) + thread() * kTileSide, own_sums());
    __syncthreads();  // the sums are whole
  }

  /// `kCount` rows of the last product, `stride` apart.
  template <int kCount>
  __device__ void read_rows(int first, int stride, float (&rows)[kCount]) const {
    // About eight reads go out before the first is waited for.
    constexpr int kTogether = 8 / kCount;
    const float* sums = shared_at(layout_.sums_at) + first;
    for (float& row : rows) row = 0;
    CAIRNN_NO_UNROLL
    for (int done = 0; done < matrix_.parts; done += kTogether) {
      for (int i = 0; i < kTogether; ++i) {
        const float* part = sums + (done + i) * matrix_.groups * kTileSide;
        for (int k = 0; k < kCount; ++k) rows[k] += done + i < matrix_.parts ? part[k * stride] : 0;
      }
    }
  }
  __device__ float row(int index) const {
    float one[1];
    read_rows(index, 0, one);
    return one[0];
  }

 private:
  __device__ bool has_tiles() const { return thread() < matrix_.groups * matrix_.parts; }
  /// The columns of this thread's tiles lie a warp apart.
  __device__ static TileColumn* own_tiles(float* all, int tiles) {
    return reinterpret_cast<TileColumn*>(all) + (warp() * tiles * kTileSide * kWarp + lane());
  }
  __device__ TileColumn* shared_tiles() const {
    return own_tiles(shared_at(matrix_.tiles_at), matrix_.shared_tiles);
  }

  template <class Body>
  __device__ void for_held_tiles(Body body) const {
    CAIRNN_UNROLL
    for (int first = 0; first < kHeld; first += kTileBatch) {
      if (first >= matrix_.tiles) break;
      CAIRNN_UNROLL
      for (int tile = first; tile < first + kTileBatch; ++tile) {
        if (tile < kHeld) body(tile);
      }
    }
  }

  __device__ TileColumn own_sums() const {
    // Lanes of one part read the same address, which costs no more than one lane's read.
    const float* vector = &operand(first_column_);
    TileColumn sums{};
    const auto add_tile = [&](int tile, const TileColumn* columns, int stride) {
      const Pack<kTileSide> x = load<kTileSide>(vector + tile * kTileSide);
      for (int k = 0; k < kTileSide; ++k) {
        const TileColumn column = columns[k * stride];
        for (int i = 0; i < kTileSide; ++i) sums.at[i] += column.at[i] * x.at[k];
      }
    };
    const auto add_shared_tiles = [&] {
      const TileColumn* rest = shared_tiles();
      CAIRNN_NO_UNROLL
      for (int tile = 0; tile < matrix_.shared_tiles; ++tile) {
        add_tile(kHeld + tile, rest + tile * kTileSide * kWarp, kWarp);
      }
    };
    // Held tiles are bound by arithmetic, and shared ones by their reads. So the two warps of a
    // scheduler take them in opposite orders. A warp's order is fixed, so the bits repeat.
    constexpr int kSchedulers = 4;
    const bool shared_first = kHeld > 0 && warp() >= kSchedulers;
    if (shared_first) add_shared_tiles();
    for_held_tiles([&](int tile) { add_tile(tile, &held_[tile * kTileSide], 1); });
    if (!shared_first) add_shared_tiles();
    return sums;
  }

  const TiledMatrix& matrix_;
  const ResidentLayout& layout_;
  int first_column_ = 0;
  TileColumn held_[kHeld > 0 ? kHeld* kTileSide : 1] = {};
};

}  // namespace cairnn::cuda
