#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/matrix.h"
#include "cairnn/core/adam_update.h"
#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/kernels.h"
#include "cairnn/core/strided_kernels.h"

namespace cairnn::cpu {

/// A product's right side is cut into panels of at most this many vectors' width.
constexpr Index kPanelVectors = 4;
/// The widest panel of any instruction set, in floats.
constexpr Index kWidestPanel = kPanelVectors * 16;

/// The weights, in floats, that stay in a core's L2 cache beside a step's activations.
constexpr Index kCachedWeights = 192 * 1024;

/// How the inputs of products are held.
enum class Format {
  fp32,
  rounded,  ///< floats that were rounded to bf16, for processors without bf16 instructions
  paired,   ///< two bf16 values, neighbours along the summed axis, in the place of each float
};

/// The places that `depth` values along the summed axis take.
constexpr Index packed_depth(Format format, Index depth) {
  return format == Format::paired ? divide_up(depth, 2) : depth;
}

/// A product's left side, either way round: one of its strides is 1.
struct Left {
  const float* data = nullptr;
  Index row_stride = 0;
  Index depth_stride = 1;

  Left from(Index row, Index depth) const {
    return {data + row * row_stride + depth * depth_stride, row_stride, depth_stride};
  }
};

/// Memory to fetch into the cache while a product runs: a single run of floats, or several rows.
struct Prefetch {
  Matrix from;
  Index columns = 0;
  Index rows = 1;
  Index row = 0;  ///< the next to be fetched

  /// One of `parts` pieces of a single run.
  Prefetch piece(Index parts, Index part) const {
    if (!from) return {};
    return {from.from(0, columns / parts * part), columns / parts};
  }
  /// Rows with little between them are a single run.
  static Prefetch of(Matrix matrix, Index rows, Index columns) {
    if (!matrix || rows == 0) return {};
    const bool is_run = matrix.stride >= 0 && matrix.stride <= columns + 2 * kLine;
    return is_run ? Prefetch{{matrix.data}, (rows - 1) * matrix.stride + columns}
                  : Prefetch{matrix, columns, rows};
  }
};

/// Fetches that several products share: each takes what it has time for.
using FetchQueue = std::array<Prefetch, 4>;

/// result = start + left x panel.
struct PanelProduct {
  Left left;
  const float* panel = nullptr;  ///< [depth, columns], each row padded to whole vectors
  Matrix start;  ///< absent for zeros; it may be the result, or a bias with a stride of 0
  Matrix result;
  Index rows = 0;
  Index depth = 0;
  Index columns = 0;
  Prefetch ahead;
  FetchQueue* further = nullptr;  ///< follows `ahead`
};

/// Some units of some sequences at one time step. Each matrix starts at the first of both.
struct CellBlock {
  Index batch = 0;
  Index units = 0;
  Index hidden = 0;  ///< the distance between the gates in `input`, `bias` and `gates`
  Matrix product;    ///< the recurrent product; its gates are padded to whole vectors
  /// Forward leaves the gates' values here, and backward turns them into their inputs' gradients.
  Matrix gates;
  Matrix h_before, h, c_before, c;
  Matrix y;  ///< forward: a copy of h to write, if given; backward: its gradient

  const float* bias = nullptr;
  const float* vectors = nullptr;  ///< the cell's, end to end, from unit 0 on

  Matrix input;                       ///< forward: the input product, which may be `gates`
  const std::int32_t* ids = nullptr;  ///< forward: if given, each sequence's row of `input`
  float* sums = nullptr;         ///< backward: each slot's gradient is added here, over the batch
  float* vector_sums = nullptr;  ///< backward: likewise for `vectors`
  Matrix carry;  ///< backward: what reaches the step before, other than through the product

  /// Some of a forward block.
  CellBlock part(Range sequences, Range some_units) const {
    const auto of = [&](Matrix matrix) { return matrix.from(sequences.begin, some_units.begin); };
    return {.batch = sequences.size(),
            .units = some_units.size(),
            .hidden = hidden,
            .gates = of(gates),
            .h_before = of(h_before),
            .h = of(h),
            .c_before = of(c_before),
            .c = of(c),
            .y = of(y),
            .bias = bias + some_units.begin,
            .vectors = vectors,
            .input = ids != nullptr ? input.from(0, some_units.begin) : of(input),
            .ids = ids != nullptr ? ids + sequences.begin : nullptr};
  }
};

/// One recurrent product of a time step, for gates [first_gate, first_gate + gates), and the
/// pointwise work that follows it. The first multiplies h. If there is a second, it multiplies what
/// the first has written in the place of h.
struct CellStage {
  void (*forward_units)(const CellBlock& block);
  void (*backward_units)(const CellBlock& block);
  Index first_gate;
  Index gates;  ///< at most kPanelVectors
  /// If given, these follow the two above, on blocks that have all units of their sequences.
  void (*forward_rows)(const CellBlock& block) = nullptr;
  void (*backward_rows)(const CellBlock& block) = nullptr;
};

/// How the CPU computes a cell. A step keeps `slots` values for each unit: the gates, and then
/// whatever else its backward pass needs.
struct CpuCell {
  std::span<const CellStage> stages;
  Index slots;
  /// The last gates, whose recurrent product and bias are not simply added to the input's. Those
  /// biases have the slots that follow the gates.
  Index split_gates = 0;
  /// The slots where the gradients of the input's product, and of the recurrent one, start. The
  /// second has the split gates first, so that the two can overlap in the others.
  Index input_gradient = 0, recurrent_gradient = 0;
};

/// Logits [classes, rows], with rows in whole vectors.
struct LogitTile {
  Matrix values;
  Index classes = 0;
  Index rows = 0;
};

/// Turns a tile's exponentials into the logits' gradient: it multiplies them by `factors`, and
/// takes `weights` off at the targets. Those three have a value for each row.
struct TileGradient {
  const float* factors = nullptr;
  const std::int32_t* targets = nullptr;
  const float* weights = nullptr;
  Index first_class = 0;
  float* dbias = nullptr;  ///< if given, each class's sum of the gradient is added to it
};

struct AdamFactors {
  float gradient_scale, beta1, beta2, epsilon;
  float decay;           ///< multiplies the values
  float step_size;       ///< the learning rate over the first bias correction
  float root_scale;      ///< one over the root of the second bias correction
  float average_weight;  ///< of the new values
};

/// The single-threaded vector routines of one instruction set. They touch nothing outside the
/// given sizes, unless said.
struct Simd {
  const char* name;
  Index lanes;

  void (*multiply)(const PanelProduct& product);
  /// For Format::paired. Null if the processor has no bf16 instructions.
  void (*multiply_pairs)(const PanelProduct& product);
  /// y = weight x + bias, without packing. The bias may be null.
  void (*multiply_vector)(Matrix weight, Index rows, Index columns, const float* x,
                          const float* bias, float* y);
  /// y [rows, outputs] = x weight^T, without packing.
  void (*multiply_dots)(Matrix x, Index rows, Index depth, Matrix weight, Index outputs, Matrix y);

  /// These three convert `from` [rows, columns], and fill the rows of `to` up to whole vectors.
  /// The first is for a matrix whose rows are summed over, and the others for its columns.
  using Pack = void (*)(Format format, Matrix from, Index rows, Index columns, Matrix to);
  Pack pack_rows, pack_columns;
  void (*pack_transposed)(Format format, const SpacedRows& from, Index rows, Index columns,
                          Matrix to);
  /// to += from.
  void (*add_matrix)(Matrix from, Index rows, Index columns, Matrix to);
  /// to [columns, rows] += the transpose of `from`.
  void (*add_transposed)(Matrix from, Index rows, Index columns, Matrix to);
  /// sums [columns] += all rows.
  void (*add_rows)(Matrix from, Index rows, Index columns, float* sums);
  /// to[ids[i]] += from[i].
  void (*scatter_rows)(Matrix from, Index rows, Index columns, const std::int32_t* ids, Matrix to);

  CpuCell (*cell)(Cell cell);
  /// Its product is the output, and its one slot takes that output's gradient.
  CellStage projection;

  void (*unary)(Unary op, const float* x, Index count, float* y);
  void (*unary_backward)(Unary op, const float* y, const float* dy, Index count, float* dx);
  void (*binary)(Binary op, const float* a, const float* b, Index count, float* y);
  void (*scale)(float factor, const float* x, Index count, float* y);
  void (*map)(Map op, float k, const float* a, const float* b, Index count, float* y);
  /// y = op(y, x), element by element; and op over `start` and all of x.
  void (*reduce_into)(Reduction op, const float* x, Index count, float* y);
  float (*reduce_run)(Reduction op, const float* x, Index count, float start);
  /// StridedKernels' calls, for one row. The first returns the scale.
  float (*normalize)(const float* x, Index count, float epsilon, float* y);
  void (*normalize_backward)(const float* y, float scale, Index count, float* dy);
  /// One row of features.
  void (*dropout)(const DropoutMask& mask, std::uint32_t step, std::uint32_t sequence,
                  const float* x, Index count, float* y);
  /// One row's loss. dlogits may be null, or the logits.
  float (*cross_entropy)(const float* logits, Index count, Index target, float* dlogits);
  /// Adds the bias, which may be null, raises each row's peak to its largest logit, and leaves
  /// exp(logit - peak). `sums` stay the sums of those over all tiles so far.
  void (*exponentiate_tile)(const LogitTile& tile, const float* bias, float* peaks, float* sums);
  void (*differentiate_tile)(const LogitTile& tile, const TileGradient& gradient);
  double (*sum_squares)(float factor, const float* x, Index count);
  /// Also zeroes the gradients.
  void (*adam)(const AdamUpdate& update, const AdamFactors& factors, Range range);
};

/// The routines for the best instruction set that Highway reports.
Simd best_simd();

}  // namespace cairnn::cpu
