#include "kernels/common.cuh"

namespace cairnn::cuda {
namespace {

// Only thread 0 gets the result. A kernel may call it once.
__device__ double block_sum(double value) {
  __shared__ double of_warp[kWarpsPerBlock];
  value = warp_sum(value);
  if (lane() == 0) of_warp[warp()] = value;
  __syncthreads();
  double total = 0;
  if (threadIdx.x == 0) {
    for (const double part : of_warp) total += part;
  }
  return total;
}

// A matrix taller than this is first cut down, so that more than a few blocks work on it.
constexpr std::int64_t kSpan = 256;

// Block (x, y) sums 32 columns over its `span` rows, into row y of `sums`.
__global__ void column_sums_kernel(Matrix matrix, std::int64_t span, Write mode, float* sums) {
  __shared__ float of_warp[kWarpsPerBlock][kWarp];
  const std::int64_t column = std::int64_t{blockIdx.x} * kWarp + lane();
  const std::int64_t first = blockIdx.y * span;
  const std::int64_t end = first + span < matrix.rows ? first + span : matrix.rows;
  float sum = 0;
  if (column < matrix.columns) {
    for (std::int64_t row = first + warp(); row < end; row += kWarpsPerBlock) {
      sum += matrix.data[row * matrix.stride + column];
    }
  }
  of_warp[warp()][lane()] = sum;
  __syncthreads();
  if (warp() != 0 || column >= matrix.columns) return;
  for (int other = 1; other < kWarpsPerBlock; ++other) sum += of_warp[other][lane()];
  float& result = sums[blockIdx.y * matrix.columns + column];
  result = mode == Write::add ? result + sum : sum;
}

// A block takes a row.
__global__ void row_sums_kernel(Matrix matrix, float* sums) {
  const float* row = matrix.data + blockIdx.x * matrix.stride;
  double sum = 0;
  for (std::int64_t i = threadIdx.x; i < matrix.columns; i += kBlock) sum += row[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = static_cast<float>(sum);
}

// In double, so that a large but finite gradient is clipped, and not taken for an overflow.
__global__ void squares_kernel(const float* values, std::int64_t count, double* of_block) {
  double sum = 0;
  for_each_pack(count, wide_aligned(values), [&](auto width, std::int64_t i) {
    const auto pack = load<decltype(width)::value>(values + i);
    for (const double value : pack.at) sum += value * value;
  });
  sum = block_sum(sum);
  if (threadIdx.x == 0) of_block[blockIdx.x] = sum;
}

/// What is the same for every weight in one update.
struct AdamFactors {
  bool skip;
  float gradient_scale;
  float keep;  ///< what weight decay leaves
  float step_size;
  float second_correction;
  float average_share;
};

struct AdamScratch {
  double squares[kMaxBlocks];
  AdamFactors factors;
};

__device__ AdamFactors advance_state(const AdamUpdate& update, double squares) {
  const auto norm = static_cast<float>(sqrt(squares) / update.tally->loss_count);
  if (!count_step(update, norm)) return {true, 0, 0, 0, 0, 0};
  const StepState& state = *update.state;
  const auto count = static_cast<double>(state.updates);
  const double rate = state.learning_rate;
  const float clip = update.max_norm > 0 ? fminf(1, update.max_norm / (norm + 1e-6F)) : 1;
  return {false,
          clip / state.last.loss_count,
          static_cast<float>(1 - rate * update.weight_decay),
          static_cast<float>(update.sgd ? rate : rate / (1 - pow(double{update.beta1}, count))),
          static_cast<float>(1 / sqrt(1 - pow(double{update.beta2}, count))),
          static_cast<float>(1 - fmin(double{update.average_decay}, (1 + count) / (10 + count)))};
}

__global__ void adam_factors_kernel(AdamUpdate update, unsigned blocks, AdamScratch* scratch) {
  double squares = 0;
  for (unsigned i = threadIdx.x; i < blocks; i += kBlock) squares += scratch->squares[i];
  squares = block_sum(squares);
  if (threadIdx.x == 0) scratch->factors = advance_state(update, squares);
}

// Clipping, AdamW, averaging and clearing the gradients, in one pass over memory.
__global__ void adam_kernel(AdamUpdate update, std::int64_t count, const AdamScratch* scratch) {
  const AdamFactors factors = scratch->factors;
  auto* const values = static_cast<float*>(update.values.data);
  auto* const gradients = static_cast<float*>(update.gradients.data);
  auto* const first_moment = static_cast<float*>(update.first_moment.data);
  auto* const second_moment = static_cast<float*>(update.second_moment.data);
  auto* const average = static_cast<float*>(update.average.data);
  const auto* const frozen = static_cast<const std::uint8_t*>(update.frozen.data);
  const bool aligned = wide_aligned(values, gradients, first_moment, second_moment, average);
  for_each_pack(count, aligned, [&](auto width, std::int64_t i) {
    constexpr int kWidth = decltype(width)::value;
    const Pack<kWidth> gradient = load<kWidth>(gradients + i);
    store(gradients + i, Pack<kWidth>{});
    if (factors.skip || (frozen != nullptr && frozen[i / AdamUpdate::kFrozenGrain] != 0)) return;
    Pack<kWidth> value = load<kWidth>(values + i);
    Pack<kWidth> first = load<kWidth>(first_moment + i);
    Pack<kWidth> second = update.sgd ? Pack<kWidth>{} : load<kWidth>(second_moment + i);
    for (int k = 0; k < kWidth; ++k) {
      const float g = gradient.at[k] * factors.gradient_scale;
      first.at[k] = update.sgd ? update.beta1 * first.at[k] + g
                               : first.at[k] + (1 - update.beta1) * (g - first.at[k]);
      second.at[k] = update.beta2 * second.at[k] + (1 - update.beta2) * g * g;
      const float spread =
          update.sgd ? 1 : sqrtf(second.at[k]) * factors.second_correction + update.epsilon;
      value.at[k] = factors.keep * value.at[k] - factors.step_size * first.at[k] / spread;
    }
    store(values + i, value);
    store(first_moment + i, first);
    if (!update.sgd) store(second_moment + i, second);
    if (average == nullptr) return;
    Pack<kWidth> mean = load<kWidth>(average + i);
    for (int k = 0; k < kWidth; ++k) {
      mean.at[k] += factors.average_share * (value.at[k] - mean.at[k]);
    }
    store(average + i, mean);
  });
}

}  // namespace

std::int64_t column_sums_scratch(std::int64_t rows, std::int64_t columns) {
  return blocks_for(rows, kSpan) * columns;
}

void add_column_sums(Context& context, const Matrix& matrix, float* sums) {
  const auto tiles = static_cast<unsigned>(divide_up(matrix.columns, kWarp));
  Matrix rest = matrix;
  if (matrix.rows > kSpan) {
    const unsigned parts = blocks_for(matrix.rows, kSpan);
    rest = {context.scratch<float>(parts * matrix.columns), parts, matrix.columns, matrix.columns};
    run(context.stream(), column_sums_kernel, dim3(tiles, parts), matrix,
        divide_up(matrix.rows, parts), Write::overwrite, rest.data);
  }
  run(context.stream(), column_sums_kernel, tiles, rest, rest.rows, Write::add, sums);
}

void sum_rows(Context& context, const Matrix& matrix, float* sums) {
  run(context.stream(), row_sums_kernel, static_cast<unsigned>(matrix.rows), matrix, sums);
}

void BasicKernels::adam_update(const AdamUpdate& update) {
  const std::int64_t count = update.values.elements();
  const unsigned blocks = blocks_for(count, kBlock * kWide);
  auto* scratch = context_.scratch<AdamScratch>(1);
  run(context_.stream(), squares_kernel, blocks, update.gradients.as(), count,
      &scratch->squares[0]);
  run(context_.stream(), adam_factors_kernel, 1, update, blocks, scratch);
  run(context_.stream(), adam_kernel, blocks, update, count, scratch);
}

}  // namespace cairnn::cuda
