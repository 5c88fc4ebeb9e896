#include "kernels/common.cuh"

namespace cairnn::cuda {
namespace {

template <class Token>
__global__ void gather_windows_kernel(const Token* tokens, std::int64_t length,
                                      const std::int64_t* starts, std::int64_t steps,
                                      std::int64_t batch, int* inputs, int* targets) {
  for_each_element(steps, batch, [&](std::int64_t step, std::int64_t sequence) {
    const std::int64_t position = (starts[sequence] + step) % length;
    inputs[step * batch + sequence] = tokens[position];
    targets[step * batch + sequence] = tokens[position + 1 == length ? 0 : position + 1];
  });
}

__global__ void look_up_kernel(MatrixView table, std::int64_t features, const int* ids,
                               std::int64_t count, MatrixView to) {
  const bool aligned = wide_aligned(table) && wide_aligned(to);
  for_each_pack(count, features, aligned, [&](auto width, std::int64_t row, std::int64_t feature) {
    write(to, row, feature, read<decltype(width)::value>(table, ids[row], feature));
  });
}

__global__ void one_hot_kernel(const int* ids, std::int64_t count, MatrixView to) {
  for_each_pack(count, to.stride, wide_aligned(to),
                [&](auto width, std::int64_t row, std::int64_t column) {
                  constexpr int kWidth = decltype(width)::value;
                  const int id = ids[row];
                  Pack<kWidth> values;
                  for (int k = 0; k < kWidth; ++k) values.at[k] = column + k == id ? 1.0F : 0.0F;
                  write(to, row, column, values);
                });
}

__global__ void fill_column_kernel(MatrixView to, std::int64_t rows, float value) {
  for (std::int64_t i = first_index(); i < rows; i += index_stride())
    write(to, i, 0, Pack<1>{{value}});
}

constexpr int kFeatureTile = kWide * kWarp;

// A warp searches its share of the batch for the id, 32 positions at a time. A lane sums one wide
// pack of the tile, or single values a warp apart; either way the warp reads a run of memory.
template <int kWidth>
__device__ void sum_rows_of_id(int id, const int* ids, std::int64_t count, const MatrixView& from,
                               std::int64_t tile, std::int64_t features, float* sums) {
  const auto in_tile = [](int k) { return (k / kWidth * kWarp + lane()) * kWidth + k % kWidth; };
  float sum[kWide] = {};
  for (std::int64_t start = warp() * kWarp; start < count; start += kBlock) {
    const bool match = start + lane() < count && ids[start + lane()] == id;
    for (unsigned left = __ballot_sync(kWholeWarp, match); left != 0; left &= left - 1) {
      const std::int64_t row = start + __ffs(static_cast<int>(left)) - 1;
      for (int k = 0; k < kWide; k += kWidth) {
        if (tile + in_tile(k) >= features) continue;
        const Pack<kWidth> values = read<kWidth>(from, row, tile + in_tile(k));
        for (int i = 0; i < kWidth; ++i) sum[k + i] += values.at[i];
      }
    }
  }
  for (int k = 0; k < kWide; ++k) sums[in_tile(k)] = sum[k];
}

// One block owns a tile of one id's vector, so no two blocks write one place, and it adds its
// warps' sums in order.
// With more ids than positions, block i takes the id at position i, unless that came up earlier.
__global__ void add_by_id_kernel(const int* ids, std::int64_t count, MatrixView from, Table table) {
  __shared__ float sums[kWarpsPerBlock][kFeatureTile];
  const bool by_position = count < table.ids;
  const int id = by_position ? ids[blockIdx.x] : static_cast<int>(blockIdx.x);
  if (by_position) {
    bool seen = false;
    for (unsigned i = threadIdx.x; i < blockIdx.x && !seen; i += kBlock) seen = ids[i] == id;
    if (__syncthreads_or(seen) != 0) return;
  }

  const std::int64_t tile = std::int64_t{blockIdx.y} * kFeatureTile;
  if (wide_aligned(from) && table.features % kWide == 0) {
    sum_rows_of_id<kWide>(id, ids, count, from, tile, table.features, sums[warp()]);
  } else {
    sum_rows_of_id<1>(id, ids, count, from, tile, table.features, sums[warp()]);
  }
  __syncthreads();

  const std::int64_t feature = tile + threadIdx.x;
  if (threadIdx.x >= kFeatureTile || feature >= table.features) return;
  float total = 0;
  for (const auto& of_warp : sums) total += of_warp[threadIdx.x];
  table.data[id * table.id_stride + feature * table.feature_stride] += total;
}

}  // namespace

void BasicKernels::gather_windows(const Tensor& tokens, const Tensor& starts, const Tensor& inputs,
                                  const Tensor& targets) {
  if (inputs.elements() == 0) return;
  const auto gather = [&](auto token) {
    using Token = decltype(token);
    run(context_.stream(), gather_windows_kernel<Token>, blocks_for(inputs.elements()),
        tokens.as<Token>(), tokens.elements(), starts.as<std::int64_t>(),
        inputs.elements() / starts.elements(), starts.elements(), inputs.as<int>(),
        targets.as<int>());
  };
  if (tokens.dtype == DType::u8) return gather(std::uint8_t{});
  if (tokens.dtype == DType::u16) return gather(std::uint16_t{});
  gather(std::int32_t{});
}

void look_up(Context& context, const Matrix& table, const Tensor& ids, const MatrixView& to) {
  run(context.stream(), look_up_kernel, blocks_for(ids.elements() * table.columns, kBlock * kWide),
      MatrixView{table.data, table.stride}, table.columns, ids.as<int>(), ids.elements(), to);
}

void add_by_id(Context& context, const Tensor& ids, const MatrixView& from, const Table& table) {
  const dim3 grid(static_cast<unsigned>(std::min(table.ids, ids.elements())),
                  static_cast<unsigned>(divide_up(table.features, kFeatureTile)));
  run(context.stream(), add_by_id_kernel, grid, ids.as<int>(), ids.elements(), from, table);
}

void one_hot(Context& context, const Tensor& ids, const MatrixView& to) {
  run(context.stream(), one_hot_kernel, blocks_for(ids.elements() * to.stride, kBlock * kWide),
      ids.as<int>(), ids.elements(), to);
}

void fill_column(Context& context, const MatrixView& to, std::int64_t rows, float value) {
  run(context.stream(), fill_column_kernel, blocks_for(rows), to, rows, value);
}

}  // namespace cairnn::cuda
