// The softmax loss, of logits that are given or that a linear layer makes a block of rows at a
// time.

#include <cfloat>

#include "cairnn/core/linear_loss.h"
#include "kernels/block_sums.cuh"

namespace cairnn::cuda {
namespace {

/// From this many classes on, a row takes a whole block. There are then few rows at a time, and
/// with a warp for each, most of the GPU would idle.
constexpr std::int64_t kWideSoftmax = 2048;

// The threads that share a row: a warp or a block. All of them call these, and get the result.

template <int kThreads>
__device__ float row_max(float value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  if constexpr (kThreads == kBlock) {
    __shared__ float of_warp[kWarpsPerBlock];
    if (lane() == 0) of_warp[warp()] = value;
    __syncthreads();
    for (const float each : of_warp) value = fmaxf(value, each);
    __syncthreads();
  }
  return value;
}

template <int kThreads>
__device__ float row_sum(float value) {
  if constexpr (kThreads == kBlock) {
    float sum[1] = {value};
    sum_over_block(sum, 1);
    return sum[0];
  } else {
    return warp_sum(value);
  }
}

// Returns the row's loss. dlogits may be the logits, since a thread writes only what it alone still
// has to read.
template <int kThreads>
__device__ float softmax_row(const float* logits, std::int64_t classes, int target, float weight,
                             float* dlogits) {
  const std::int64_t first = threadIdx.x % kThreads;
  const float chosen = logits[target];
  float largest = chosen, sum = 0;
  if constexpr (kThreads == kBlock) {
    // Wide rows outgrow the cache, so one pass finds both, and rescales the sum when the largest
    // grows. That starts finite, or a logit of minus infinity would give NaN.
    float own = -FLT_MAX;
    for (std::int64_t i = first; i < classes; i += kThreads) {
      const float logit = logits[i], ratio = expf(-fabsf(logit - own));
      sum = logit > own ? sum * ratio + 1 : sum + ratio;
      own = fmaxf(own, logit);
    }
    largest = row_max<kThreads>(own);
    sum *= expf(own - largest);
  } else {
    for (std::int64_t i = first; i < classes; i += kThreads) largest = fmaxf(largest, logits[i]);
    largest = row_max<kThreads>(largest);
    for (std::int64_t i = first; i < classes; i += kThreads) sum += expf(logits[i] - largest);
  }
  sum = row_sum<kThreads>(sum);
  if (dlogits != nullptr) {
    const float share = 1 / sum;
    for (std::int64_t i = first; i < classes; i += kThreads) {
      dlogits[i] = weight * (expf(logits[i] - largest) * share - (i == target ? 1.0F : 0.0F));
    }
  }
  return weight * (logf(sum) + (largest - chosen));
}

struct SoftmaxRows {
  Matrix logits;
  const int* targets;
  const float* weights;
  float* dlogits;
  Matrix terms;  ///< [2, rows]: each row's loss, and what it counts as
};

template <int kThreads>
__global__ void softmax_kernel(SoftmaxRows of) {
  const Matrix& logits = of.logits;
  const std::int64_t first = threadIdx.x % kThreads, step = index_stride() / kThreads;
  for (std::int64_t row = first_index() / kThreads; row < logits.rows; row += step) {
    float* gradient = of.dlogits == nullptr ? nullptr : of.dlogits + row * logits.stride;
    const int target = of.targets[row];
    const float weight = target < 0 ? 0 : (of.weights != nullptr ? of.weights[row] : 1);
    float loss = 0;
    if (weight != 0) {
      loss = softmax_row<kThreads>(logits.data + row * logits.stride, logits.columns, target,
                                   weight, gradient);
    } else if (gradient != nullptr) {
      for (std::int64_t i = first; i < logits.columns; i += kThreads) gradient[i] = 0;
    }
    if (first != 0) continue;
    of.terms.data[row] = loss;
    of.terms.data[of.terms.stride + row] = fabsf(weight);
  }
}

void score_rows(Context& context, const SoftmaxRows& rows) {
  const std::int64_t count = rows.logits.rows;
  if (rows.logits.columns >= kWideSoftmax) {
    run(context.stream(), softmax_kernel<kBlock>, blocks_for(count, 1), rows);
  } else {
    run(context.stream(), softmax_kernel<kWarp>, blocks_for(count, kWarpsPerBlock), rows);
  }
}

/// Nearly equal blocks, in multiples of a size that suits cuBLAS's tiles.
std::int64_t rows_in_a_block(std::int64_t rows, std::int64_t classes, std::int64_t most_logits) {
  constexpr std::int64_t kGrain = 16;
  const std::int64_t most = std::max(most_logits / classes / kGrain * kGrain, kGrain);
  return rows <= most ? rows : divide_up(rows, divide_up(rows, most) * kGrain) * kGrain;
}

}  // namespace

void BasicKernels::weighted_softmax_loss(const Tensor& logits, const Tensor& targets,
                                         const Tensor& weights, const Tensor& totals,
                                         const Tensor& dlogits) {
  const std::int64_t rows = logits.rows();
  const Matrix terms{context_.scratch<float>(2 * rows), 2, rows, rows};
  score_rows(context_, {logits, targets.as<int>(), weights.as(), dlogits.as(), terms});
  sum_rows(context_, terms, totals.as());
}

void BasicKernels::linear_softmax_loss(const LinearLoss& problem) {
  const std::int64_t rows = problem.targets.elements();
  const std::int64_t classes = problem.weight.shape[0], inputs = problem.weight.shape[1];
  const std::int64_t block = rows_in_a_block(rows, classes, problem.most_logits);
  // add_column_sums takes the start of the scratch space. The logits are aligned as cuBLAS likes.
  constexpr std::int64_t kAligned = 64;
  const std::int64_t taken = column_sums_scratch(block, classes);
  const std::int64_t before_logits = divide_up(taken + 2 * rows, kAligned) * kAligned;
  // Outgrown memory is never freed. So unless the logits are few, they get all the room that any
  // later call could need at once, apart from the scratch space, which grows by doubling.
  const std::int64_t held = block * classes;
  const bool are_few = held <= problem.most_logits / 16;
  auto* const scratch = context_.scratch<float>(before_logits + (are_few ? held : 0));
  float* const room =
      are_few ? scratch + before_logits : context_.logit_space(std::max(held, problem.most_logits));
  const Matrix terms{scratch + taken, 2, rows, rows};

  for (std::int64_t first = 0; first < rows; first += block) {
    const std::int64_t count = std::min(block, rows - first);
    const auto part = [&](const Tensor& all, std::int64_t width) {
      return all ? all.view(first * width, {count, width}) : Tensor{};
    };
    const Tensor x = part(problem.x, inputs);
    const Tensor logits{room, DType::f32, {count, classes}};
    linear(x, problem.weight, problem.bias, logits);
    score_rows(context_,
               {logits, part(problem.targets, 1).as<int>(), part(problem.weights, 1).as(),
                problem.has_gradients() ? logits.as() : nullptr, terms.column_range(first, count)});
    linear_backward(x, problem.weight, logits, part(problem.dx, inputs), problem.dweight,
                    problem.dbias);
  }
  sum_rows(context_, terms, problem.totals.as());
}

}  // namespace cairnn::cuda
