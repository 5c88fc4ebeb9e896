#pragma once

// What the two kinds of stack share: a plan's, which keeps its weights packed, and a single call's.

#include <string>

#include "cairnn/core/error.h"
#include "rnn/layer_runner.h"

namespace cairnn::cpu {

inline void require_runnable(const RnnSpec& spec) {
  if (std::min({spec.input_size, spec.hidden_size, spec.layers, spec.steps, spec.streams}) < 1) {
    throw InputError("a recurrent stack's sizes must all be at least 1");
  }
  if (Gemm::most_rows(spec.gate_units()) < 1) {
    throw InputError("cpu: a hidden size of " + std::to_string(spec.hidden_size) +
                     " is too large; use fewer units");
  }
}

/// Rows that follow each other, step by step.
inline Sequences time_major(Matrix rows, Index streams) {
  return {rows.data, streams * rows.stride, rows.stride};
}

/// For direction `index` of a stack: its part of a layer's output, and of a state.
inline Sequences columns_of(Sequences y, const RnnSpec& spec, Index index) {
  if (y.data != nullptr) y.data += index % spec.directions() * spec.width() * y.feature_stride;
  return y;
}
inline LayerArguments::State state_of(const Tensor& h, const Tensor& c, Index index) {
  return {matrix_of(h).from(index * h.shape[1]), matrix_of(c).from(index * c.shape[1])};
}

}  // namespace cairnn::cpu
