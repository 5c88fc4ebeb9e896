#pragma once

// How a resident kernel shares a layer's matrices out over one block.
//
// A matrix is cut into tiles of 4 x 4. A thread has a run of tiles along the same four rows, so
// that one wide read of the vector feeds 16 multiply-adds. The first few tiles stay in its
// registers, and the rest in shared memory. The runs across the matrix are its parts, and whoever
// needs a row of the product adds up the parts' sums.
//
// Invariant: the layout follows from the layer alone. A GPU decides only whether it fits, so the
// order of the sums is the same on all of them.

#include <cstdint>

#include "rnn/cell_kernels.h"

namespace cairnn::cuda {

inline constexpr int kTileSide = 4;
inline constexpr int kTileFloats = kTileSide * kTileSide;
/// A thread may have 255 registers, and a multiprocessor has 256 of them for this many threads.
/// Fewer threads could not use them all, and more would spend more of them on other things.
inline constexpr int kMostResidentThreads = 256;
inline constexpr int kRegistersOfAThread = 256;
/// That leaves a cell's equations 63 registers.
inline constexpr int kUsualHeldTiles = 12;
/// The tiles in registers are multiplied this many at a time, with no branch between their reads.
inline constexpr int kTileBatch = 4;
/// Of shared memory, at its start, for sums over a row: two sets of four floats for each warp.
inline constexpr int kRowSumFloats = 2 * 4 * kMostResidentThreads / 32;

/// One matrix. Thread t has the four rows t % groups, and the part t / groups. Zeros fill up the
/// tiles, and the vector.
struct TiledMatrix {
  /// In global memory, as [warp][tile][column of the tile][lane][row of the tile]. Shared memory
  /// has the same order, so a warp always reads 512 bytes in a run, which no two lanes' banks
  /// collide in.
  float* packed = nullptr;
  int groups = 0, parts = 0;
  int tiles = 0, shared_tiles = 0;  ///< of each thread
  /// Where it has its vector and its shared tiles, in floats of shared memory.
  std::int64_t operand_at = 0, tiles_at = 0;
};

/// Of one kernel. For the backward one, the matrices are transposed.
struct ResidentLayout {
  TiledMatrix stages[kMostStages];
  /// It has no tiles if there is none, and never any in registers.
  TiledMatrix projection;
  std::int64_t sums_at = 0, constants_at = 0, shared_floats = 0;
  int threads = 0;
  /// Whether the forward kernel writes what only a backward pass needs.
  int trains = 0;
};

enum class Way { forward, backward };

/// It leaves `packed` null, and may ask for more threads and memory than any GPU has.
ResidentLayout lay_out(const RnnSpec& layer, const CellKernels& cell, Way way);

/// Of the whole warps that have tiles of the matrix.
int threads_of(const TiledMatrix& matrix);

}  // namespace cairnn::cuda
