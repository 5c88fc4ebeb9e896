#pragma once

#include <cuda_bf16.h>

#include <algorithm>
#include <cstdint>

#include "cairnn/cuda/launch.cuh"
#include "kernels/kernels.h"

// What plain C++ cannot spell. Under any other compiler, the simulator has defined these.
#ifdef __CUDACC__
#define CAIRNN_UNROLL _Pragma("unroll")
#define CAIRNN_NO_UNROLL _Pragma("unroll 1")

/// As many bytes as the launch asked for, aligned for wide packs.
__device__ inline float* dynamic_shared_memory() {
  extern __shared__ float4 all_of_it[];
  return reinterpret_cast<float*>(all_of_it);
}
#endif

namespace cairnn::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffU;
constexpr int kBlock = 256;
constexpr int kWarpsPerBlock = kBlock / kWarp;
/// Enough to fill the largest GPU. Kernels stride over what is left, and since the number is not
/// the chip's own, neither is the order of any sum.
constexpr std::int64_t kMaxBlocks = 2048;

__host__ __device__ constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

inline unsigned blocks_for(std::int64_t count, std::int64_t per_block = kBlock) {
  return static_cast<unsigned>(std::min(divide_up(count, per_block), kMaxBlocks));
}

/// Launches blocks of kBlock threads.
template <class Kernel, class... Arguments>
void run(CudaStream& stream, Kernel kernel, dim3 grid, const Arguments&... arguments) {
  launch(kernel, grid, kBlock, stream.handle(), arguments...);
}

__device__ inline std::int64_t first_index() {
  return std::int64_t{blockIdx.x} * kBlock + threadIdx.x;
}
__device__ inline std::int64_t index_stride() { return std::int64_t{gridDim.x} * kBlock; }
__device__ inline int lane() { return static_cast<int>(threadIdx.x) % kWarp; }
__device__ inline int warp() { return static_cast<int>(threadIdx.x) / kWarp; }

__device__ inline float sigmoid(float x) { return 1.0F / (1.0F + expf(-x)); }

/// Floats that move in one instruction.
template <int kWidth>
struct alignas(kWidth * sizeof(float)) Pack {
  float at[kWidth];
};
constexpr int kWide = 4;

template <int kWidth>
__device__ Pack<kWidth> load(const float* from) {
  return *reinterpret_cast<const Pack<kWidth>*>(from);
}
template <int kWidth>
__device__ void store(float* to, const Pack<kWidth>& pack) {
  *reinterpret_cast<Pack<kWidth>*>(to) = pack;
}

template <class... Pointers>
__host__ __device__ bool wide_aligned(const Pointers*... pointers) {
  return (reinterpret_cast<std::uintptr_t>(pointers) | ...) % sizeof(Pack<kWide>) == 0;
}

/// Shares [0, count) out over the grid by calling body(width, first), where the type of `width`
/// holds kWide if the data are aligned, and 1 otherwise and at the end.
template <class Body>
__device__ void for_each_pack(std::int64_t count, bool aligned, Body body) {
  const std::int64_t packs = aligned ? count / kWide : 0;
  for (std::int64_t i = first_index(); i < packs; i += index_stride()) {
    body(std::integral_constant<int, kWide>{}, i * kWide);
  }
  for (std::int64_t i = packs * kWide + first_index(); i < count; i += index_stride()) {
    body(std::integral_constant<int, 1>{}, i);
  }
}

template <int kWidth>
struct alignas(kWidth * sizeof(__nv_bfloat16)) HalfPack {
  __nv_bfloat16 at[kWidth];
};

/// Whether every row starts where a wide pack may.
__host__ __device__ inline bool wide_aligned(const MatrixView& view) {
  const std::uintptr_t pack_bytes =
      view.element == Element::f32 ? sizeof(Pack<kWide>) : sizeof(HalfPack<kWide>);
  return view.stride % kWide == 0 &&
         (reinterpret_cast<std::uintptr_t>(view.data) & (pack_bytes - 1)) == 0;
}

template <int kWidth>
__device__ Pack<kWidth> read(const MatrixView& view, std::int64_t row, std::int64_t column) {
  const std::int64_t i = row * view.stride + column;
  if (view.element == Element::f32) return load<kWidth>(static_cast<const float*>(view.data) + i);
  const auto halves =
      *reinterpret_cast<const HalfPack<kWidth>*>(static_cast<const __nv_bfloat16*>(view.data) + i);
  Pack<kWidth> pack;
  for (int k = 0; k < kWidth; ++k) pack.at[k] = __bfloat162float(halves.at[k]);
  return pack;
}

template <int kWidth>
__device__ void write(const MatrixView& view, std::int64_t row, std::int64_t column,
                      const Pack<kWidth>& pack) {
  const std::int64_t i = row * view.stride + column;
  if (view.element == Element::f32) return store(static_cast<float*>(view.data) + i, pack);
  HalfPack<kWidth> halves;
  for (int k = 0; k < kWidth; ++k) halves.at[k] = __float2bfloat16(pack.at[k]);
  *reinterpret_cast<HalfPack<kWidth>*>(static_cast<__nv_bfloat16*>(view.data) + i) = halves;
}

struct Cursor {
  std::int64_t row;
  std::int64_t column;
};

/// A GPU divides 64-bit numbers several times more slowly, and seldom needs to.
__device__ inline Cursor locate(std::int64_t index, std::int64_t columns) {
  const bool small = (index | columns) >> 32 == 0;
  const std::int64_t row =
      small ? static_cast<std::uint32_t>(index) / static_cast<std::uint32_t>(columns)
            : index / columns;
  return {row, index - row * columns};
}

/// Shares a matrix out over the grid by calling body(row, column); neighbouring threads take
/// neighbouring columns.
template <class Body>
__device__ void for_each_element(std::int64_t rows, std::int64_t columns, Body body) {
  for (std::int64_t i = first_index(); i < rows * columns; i += index_stride()) {
    const Cursor at = locate(i, columns);
    body(at.row, at.column);
  }
}

/// Like for_each_pack, for a matrix whose rows are all aligned or not: body(width, row, column).
template <class Body>
__device__ void for_each_pack(std::int64_t rows, std::int64_t columns, bool aligned, Body body) {
  const std::int64_t packs = aligned ? columns / kWide : 0;
  for_each_element(rows, packs, [&](std::int64_t row, std::int64_t pack) {
    body(std::integral_constant<int, kWide>{}, row, pack * kWide);
  });
  for_each_element(rows, columns - packs * kWide, [&](std::int64_t row, std::int64_t rest) {
    body(std::integral_constant<int, 1>{}, row, packs * kWide + rest);
  });
}

/// Every lane gets the result.
template <class T>
__device__ T warp_sum(T value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

}  // namespace cairnn::cuda
