#include "kernels/common.cuh"

namespace cairnn::cuda {
namespace {

// The operation is the same for all threads, and memory sets the speed, so a branch costs nothing.
struct ApplyUnary {
  Unary op;
  __device__ float operator()(float x, float /*unused*/) const {
    if (op == Unary::tanh) return tanhf(x);
    if (op == Unary::sigmoid) return sigmoid(x);
    return x < 0 ? 0 : x;  // fmaxf would hide a NaN
  }
};

struct ApplyUnaryBackward {
  Unary op;
  __device__ float operator()(float y, float dy) const {
    if (op == Unary::tanh) return dy * (1 - y * y);
    if (op == Unary::sigmoid) return dy * y * (1 - y);
    return y > 0 ? dy : 0;
  }
};

struct ApplyBinary {
  Binary op;
  __device__ float operator()(float a, float b) const {
    if (op == Binary::add) return a + b;
    return op == Binary::subtract ? a - b : a * b;
  }
};

struct ApplyScale {
  float factor;
  __device__ float operator()(float x, float /*unused*/) const { return factor * x; }
};

template <class Function>
__global__ void map_kernel(Function function, const float* a, const float* b, float* y,
                           std::int64_t count) {
  for_each_pack(count, wide_aligned(a, b, y), [&](auto width, std::int64_t i) {
    constexpr int kWidth = decltype(width)::value;
    Pack<kWidth> values = load<kWidth>(a + i);
    const Pack<kWidth> others = load<kWidth>(b + i);
    for (int k = 0; k < kWidth; ++k) values.at[k] = function(values.at[k], others.at[k]);
    store(y + i, values);
  });
}

template <class Function>
void map(Context& context, Function function, const Tensor& a, const Tensor& b, const Tensor& y) {
  run(context.stream(), map_kernel<Function>, blocks_for(y.elements(), kBlock * kWide), function,
      a.as(), b.as(), y.as(), y.elements());
}

// Philox4x32-7, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
__device__ uint4 philox(uint4 counter, std::uint64_t key) {
  auto low_key = static_cast<std::uint32_t>(key);
  auto high_key = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 7; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53U} * counter.x;
    const std::uint64_t second = std::uint64_t{0xCD9E8D57U} * counter.z;
    counter = {static_cast<std::uint32_t>(second >> 32) ^ counter.y ^ low_key,
               static_cast<std::uint32_t>(second),
               static_cast<std::uint32_t>(first >> 32) ^ counter.w ^ high_key,
               static_cast<std::uint32_t>(first)};
    low_key += 0x9E3779B9U;
    high_key += 0xBB67AE85U;
  }
  return counter;
}

constexpr int kFeaturesPerDraw = 8;

__global__ void dropout_kernel(DropoutMask mask, MatrixView x, MatrixView y,
                               std::int64_t first_step, std::int64_t rows, std::int64_t batch,
                               std::int64_t features) {
  const auto threshold = static_cast<std::uint32_t>(roundf(mask.rate * 65536));
  const float gain = 1 / (1 - mask.rate);
  const bool aligned = wide_aligned(x) && wide_aligned(y);
  const std::int64_t draws = divide_up(features, kFeaturesPerDraw);
  for_each_element(rows, draws, [&](std::int64_t row, std::int64_t draw) {
    const Cursor time = locate(row, batch);
    const uint4 bits =
        philox({static_cast<std::uint32_t>(draw), mask.drawn_step(first_step + time.row),
                mask.first_stream + static_cast<std::uint32_t>(time.column), *mask.batch_count},
               mask.key);
    const std::int64_t first = draw * kFeaturesPerDraw;
    const auto drop = [&](auto width, int start) {
      constexpr int kWidth = decltype(width)::value;
      Pack<kWidth> values = read<kWidth>(x, row, first + start);
      for (int i = 0; i < kWidth; ++i) {
        const int k = start + i;
        const std::uint32_t word = k < 2 ? bits.x : (k < 4 ? bits.y : (k < 6 ? bits.z : bits.w));
        values.at[i] = (word >> (k % 2 * 16) & 0xffffU) >= threshold ? values.at[i] * gain : 0.0F;
      }
      write(y, row, first + start, values);
    };
    if (aligned && first + kFeaturesPerDraw <= features) {
      for (int k = 0; k < kFeaturesPerDraw; k += kWide)
        drop(std::integral_constant<int, kWide>{}, k);
    } else {
      for (int k = 0; k < kFeaturesPerDraw && first + k < features; ++k)
        drop(std::integral_constant<int, 1>{}, k);
    }
  });
}

}  // namespace

void BasicKernels::unary(Unary op, const Tensor& x, const Tensor& y) {
  map(context_, ApplyUnary{op}, x, x, y);
}

void BasicKernels::unary_backward(Unary op, const Tensor& y, const Tensor& dy, const Tensor& dx) {
  map(context_, ApplyUnaryBackward{op}, y, dy, dx);
}

void BasicKernels::binary(Binary op, const Tensor& a, const Tensor& b, const Tensor& y) {
  map(context_, ApplyBinary{op}, a, b, y);
}

void BasicKernels::scale(float factor, const Tensor& x, const Tensor& y) {
  map(context_, ApplyScale{factor}, x, x, y);
}

void dropout(CudaStream& stream, const DropoutMask& mask, const Shape& shape,
             std::int64_t first_step, const MatrixView& x, const MatrixView& y) {
  const std::int64_t rows = shape[0] * shape[1];
  run(stream, dropout_kernel, blocks_for(rows * divide_up(shape[2], kFeaturesPerDraw)), mask, x, y,
      first_step, rows, shape[1], shape[2]);
}

}  // namespace cairnn::cuda
