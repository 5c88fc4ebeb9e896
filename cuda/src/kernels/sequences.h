#pragma once

// Kernels that move whole steps by each sequence's length. Lengths stay on the device, so a graph
// holds for any of them.

#include "kernels/kernels.h"

namespace cairnn::cuda {

/// How a call's sequences lie in a layer's own buffers, which always have the plan's full size.
struct Arrangement {
  const int* lengths;  ///< [streams]; 0 for a stream that the call lacks
  std::int64_t steps, streams;
  std::int64_t call_steps, call_streams;
  bool reverse;  ///< each sequence lies there from its end to its start
};

/// Writes the arrangement's lengths: the call's own, or else all its steps.
void arrange_lengths(Context& context, const Arrangement& where, const int* given, int* lengths);
/// Fills all of `to`, with zeros for padding. A reversed sequence is read `shift` steps later.
void gather_steps(Context& context, const Arrangement& where, const Matrix& from, float* to,
                  int shift = 0);
void scatter_steps(Context& context, const Arrangement& where, const float* from, Write write,
                   const Matrix& to);

/// Copies each sequence's last step to its row, or adds the row to that step. The steps hold
/// `streams` rows each. An empty sequence has step -1 if `has_start` says that there is one.
struct LastSteps {
  const int* lengths;
  float* sequences;
  std::int64_t streams;
  bool has_start;
};
void copy_last_steps(Context& context, const LastSteps& from, const Matrix& rows);
void add_to_last_steps(Context& context, const Matrix& rows, const LastSteps& to);

/// Row i of `to` becomes 0 where resets[i] is not, and else that of `from`, which may be `to`.
void reset_rows(Context& context, const int* resets, const float* from, const Matrix& to);
/// Column 0 of `to` [steps * streams] becomes 1 for padding, and else 0.
void mark_padding(Context& context, const Tensor& lengths, std::int64_t steps,
                  const MatrixView& to);

}  // namespace cairnn::cuda
