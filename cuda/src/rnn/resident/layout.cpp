#include "rnn/resident/layout.h"

#include <algorithm>

namespace cairnn::cuda {
namespace {

constexpr int kLanes = 32;

int pieces(std::int64_t count, int size) { return library_size((count + size - 1) / size); }

TiledMatrix tile(std::int64_t rows, std::int64_t columns, int held_tiles) {
  const int groups = pieces(rows, kTileSide), across = pieces(columns, kTileSide);
  // As many threads as there are, until each is down to one batch.
  int tiles = std::max(pieces(across, std::max(1, kMostResidentThreads / groups)), kTileBatch);
  if (tiles < held_tiles) tiles = std::min(pieces(tiles, kTileBatch) * kTileBatch, held_tiles);
  return {.groups = groups,
          .parts = pieces(across, tiles),
          .tiles = tiles,
          .shared_tiles = std::max(0, tiles - held_tiles)};
}

}  // namespace

int threads_of(const TiledMatrix& matrix) {
  return pieces(std::int64_t{matrix.groups} * matrix.parts, kLanes) * kLanes;
}

ResidentLayout lay_out(const RnnSpec& layer, const CellKernels& cell, Way way) {
  ResidentLayout layout{.shared_floats = kRowSumFloats,
                        .threads = pieces(layer.hidden_size, kLanes) * kLanes,
                        .trains = layer.training ? 1 : 0};
  const auto reserve = [&](std::int64_t floats) {
    layout.shared_floats += floats;
    return layout.shared_floats - floats;
  };
  const auto place = [&](std::int64_t rows, std::int64_t columns, std::int64_t held_tiles) {
    if (way == Way::backward) std::swap(rows, columns);
    TiledMatrix matrix = tile(rows, columns, static_cast<int>(held_tiles));
    matrix.operand_at = reserve(std::int64_t{matrix.parts} * matrix.tiles * kTileSide);
    matrix.tiles_at = reserve(std::int64_t{threads_of(matrix)} * matrix.shared_tiles * kTileFloats);
    layout.threads = std::max(layout.threads, threads_of(matrix));
    return matrix;
  };
  for (std::size_t i = 0; i < cell.stages.size(); ++i) {
    const std::int64_t gates = cell.stages[i].gates;
    layout.stages[i] = place(gates * layer.hidden_size, layer.width(),
                             cell.resident.held_tiles * gates / describe(layer.cell).gates);
  }
  if (layer.projection_size > 0) layout.projection = place(layer.width(), layer.hidden_size, 0);
  layout.sums_at = reserve(std::int64_t{layout.threads} * kTileSide);
  // Last, since all else must be aligned for wide reads.
  layout.constants_at = reserve(layer.hidden_size * cell.resident.constants);
  return layout;
}

}  // namespace cairnn::cuda
