#pragma once

#include "cairnn/core/rnn_plan.h"
#include "kernels/kernels.h"

namespace cairnn::cuda {

/// The products of a layer's input weight with one-hot rows. Each is a column of that weight, whose
/// every element would cost a memory transaction, so this keeps a copy in which they are rows.
class InputTable {
 public:
  InputTable(Context& context, const RnnSpec& spec)
      : context_(context),
        rows_{nullptr, DType::f32, {spec.input_size, spec.gate_units()}},
        memory_(context.gpu().allocate(rows_.bytes())) {
    rows_.data = memory_.get();
  }

  void set(const Tensor& weight_ih) { transpose(context_, weight_ih, rows_); }
  void look_up(const Tensor& ids, const MatrixView& to) { cuda::look_up(context_, rows_, ids, to); }

 private:
  Context& context_;
  Tensor rows_;
  Memory memory_;
};

}  // namespace cairnn::cuda
