// Compiles the vector routines for each instruction set, and picks one at run time. Highway
// includes this file once for each set, so a header that only it includes has no guard.

// Tiles are arrays of vectors, which scalable vectors cannot be. x86 processors older than AVX2
// get the portable routines.
#define HWY_DISABLED_TARGETS \
  (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dispatch.cpp"
#include <hwy/foreach_target.h>
// The rest must follow foreach_target.h.
#include <hwy/highway.h>

#include "gemm/dots-inl.h"
#include "gemm/multiply-inl.h"
#include "gemm/pack-inl.h"
#include "loss/softmax-inl.h"
#include "pointwise/map-inl.h"
#include "pointwise/normalize-inl.h"
#include "pointwise/pointwise-inl.h"
#include "rnn/cells/gru-inl.h"
#include "rnn/cells/gru_reset_before-inl.h"
#include "rnn/cells/layer_norm_lstm-inl.h"
#include "rnn/cells/lstm-inl.h"
#include "rnn/cells/rnn-inl.h"

namespace cairnn::cpu::HWY_NAMESPACE {

CpuCell cpu_cell(Cell cell) {
  switch (cell) {
    case Cell::rnn:
      return kRnn;
    case Cell::lstm:
      return kLstm;
    case Cell::gru:
      return kGru;
    case Cell::gru_reset_before:
      return kGruResetBefore;
    case Cell::rnn_relu:
      return kRnnRelu;
    case Cell::layer_norm_lstm:
      return kLayerNormLstm;
  }
  return {};
}

Simd routines() {
  Simd simd{
      .name = "portable",
      .lanes = kLanes,
      .multiply = multiply<FloatDot>,
      .multiply_vector = multiply_vector,
      .multiply_dots = multiply_dots,
      .pack_rows = pack_rows,
      .pack_columns = pack_columns,
      .pack_transposed = pack_transposed,
      .add_matrix = add_matrix,
      .add_transposed = add_transposed,
      .add_rows = add_rows,
      .scatter_rows = scatter_rows,
      .cell = cpu_cell,
      .projection = stage_of<ProjectionMath>(0, 1),
      .unary = unary,
      .unary_backward = unary_backward,
      .binary = binary,
      .scale = scale,
      .map = map,
      .reduce_into = reduce_into,
      .reduce_run = reduce_run,
      .normalize = normalize,
      .normalize_backward = normalize_backward,
      .dropout = dropout,
      .cross_entropy = cross_entropy,
      .exponentiate_tile = exponentiate_tile,
      .differentiate_tile = differentiate_tile,
      .sum_squares = sum_squares,
      .adam = adam,
  };
#if HWY_TARGET == HWY_AVX3
  simd.name = "AVX-512";
  if (__builtin_cpu_supports("avx512bf16")) simd.multiply_pairs = multiply<PairDot>;
#elif HWY_TARGET == HWY_AVX2
  simd.name = "AVX2";
#elif HWY_TARGET == HWY_NEON
  simd.name = "NEON";
#endif
  return simd;
}

}  // namespace cairnn::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace cairnn::cpu {

HWY_EXPORT(routines);

Simd best_simd() { return HWY_DYNAMIC_DISPATCH(routines)(); }

}  // namespace cairnn::cpu
#endif
