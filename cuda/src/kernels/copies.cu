#include "kernels/common.cuh"

namespace cairnn::cuda {
namespace {

// Passed by value, so that a graph holds it and nothing is uploaded. Arguments may take 4 KiB, but
// a launch carries all their bytes, and most calls have a few copies.
constexpr std::size_t kFewCopies = 6, kMostCopies = 48;

template <std::size_t kCapacity>
struct CopyBatch {
  BlockCopy copies[kCapacity];
};

template <std::size_t kCapacity>
__global__ void copy_blocks_kernel(const __grid_constant__ CopyBatch<kCapacity> batch, Write mode) {
  const BlockCopy copy = batch.copies[blockIdx.y];
  const bool aligned = wide_aligned(copy.from) && wide_aligned(copy.to);
  for_each_pack(copy.rows, copy.columns, aligned,
                [&](auto width, std::int64_t row, std::int64_t column) {
                  constexpr int kWidth = decltype(width)::value;
                  Pack<kWidth> values = read<kWidth>(copy.from, row, column);
                  if (mode == Write::add) {
                    const Pack<kWidth> earlier = read<kWidth>(copy.to, row, column);
                    for (int k = 0; k < kWidth; ++k) values.at[k] += earlier.at[k];
                  }
                  write(copy.to, row, column, values);
                });
}

// Rows without gaps are one long row, which moves in wide packs whatever their width.
BlockCopy flattened(BlockCopy copy) {
  if (copy.from.stride != copy.columns || copy.to.stride != copy.columns) return copy;
  copy.from.stride = copy.to.stride = 0;
  return {copy.from, copy.to, 1, copy.rows * copy.columns};
}

template <std::size_t kCapacity>
void copy_batch(Context& context, std::span<const BlockCopy> copies, Write write) {
  CopyBatch<kCapacity> batch;
  std::int64_t largest = 0;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    batch.copies[i] = flattened(copies[i]);
    largest = std::max(largest, copies[i].rows * copies[i].columns);
  }
  const dim3 grid(blocks_for(largest, kBlock * kWide), static_cast<unsigned>(copies.size()));
  run(context.stream(), copy_blocks_kernel<kCapacity>, grid, batch, write);
}

// A square tile turns in shared memory, so that a warp both reads and writes along a row.
__global__ void transpose_kernel(Matrix from, Matrix to) {
  __shared__ float tile[kWarp][kWarp + 1];  // the spare column spreads a column over all banks
  const std::int64_t across = divide_up(from.columns, kWarp);
  for (std::int64_t i = blockIdx.x; i < across * divide_up(from.rows, kWarp); i += gridDim.x) {
    const Cursor corner = locate(i, across);
    const std::int64_t top = corner.row * kWarp;
    const std::int64_t left = corner.column * kWarp;
    for (int k = warp(); k < kWarp; k += kWarpsPerBlock) {
      if (top + k < from.rows && left + lane() < from.columns) {
        tile[k][lane()] = from.data[(top + k) * from.stride + left + lane()];
      }
    }
    __syncthreads();
    for (int k = warp(); k < kWarp; k += kWarpsPerBlock) {
      if (left + k < to.rows && top + lane() < to.columns) {
        to.data[(left + k) * to.stride + top + lane()] = tile[lane()][k];
      }
    }
    __syncthreads();
  }
}

}  // namespace

void copy_blocks(Context& context, std::span<const BlockCopy> copies, Write write) {
  while (!copies.empty()) {
    const std::size_t count = std::min(copies.size(), kMostCopies);
    const auto copy = count <= kFewCopies ? copy_batch<kFewCopies> : copy_batch<kMostCopies>;
    copy(context, copies.first(count), write);
    copies = copies.subspan(count);
  }
}

void transpose(Context& context, const Matrix& from, const Matrix& to) {
  const std::int64_t tiles = divide_up(from.rows, kWarp) * divide_up(from.columns, kWarp);
  run(context.stream(), transpose_kernel, blocks_for(tiles, 1), from, to);
}

}  // namespace cairnn::cuda
