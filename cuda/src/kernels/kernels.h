#pragma once

// The host's side of the hand-written kernels. Each call queues on the context's stream. No kernel
// uses atomics, so all sums have a fixed order.

#include <cstdint>
#include <span>

#include "cairnn/core/adam_update.h"
#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/kernels.h"
#include "kernels/strided.h"
#include "runtime/context.h"

namespace cairnn::cuda {

enum class Element : std::uint8_t { f32, bf16 };

constexpr std::size_t size_of(Element element) { return element == Element::f32 ? 4 : 2; }

/// Where a matrix lies. With a stride of 0, a source repeats one row.
struct MatrixView {
  static MatrixView of(const Tensor& tensor) { return {tensor.data, tensor.columns()}; }
  /// The matrix that starts at that element.
  MatrixView at(std::int64_t row, std::int64_t column = 0) const {
    return {static_cast<std::byte*>(data) + (row * stride + column) * size_of(element), stride,
            element};
  }

  void* data = nullptr;
  std::int64_t stride = 0;
  Element element = Element::f32;
};

/// `shape` is [steps, batch, features], of a sequence's part that begins at `first_step`.
void dropout(CudaStream& stream, const DropoutMask& mask, const Shape& shape,
             std::int64_t first_step, const MatrixView& x, const MatrixView& y);

struct BlockCopy {
  MatrixView from;
  MatrixView to;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

/// Makes many copies, converting their elements, in few launches. No two may depend on each other.
void copy_blocks(Context& context, std::span<const BlockCopy> copies,
                 Write write = Write::overwrite);

/// The products of a weight with one-hot rows are its columns, whose every element would cost a
/// memory transaction. So plans look them up in a table that is the weight's transpose.
void transpose(Context& context, const Matrix& from, const Matrix& to);

/// Vectors by id: feature f of id i is data[i * id_stride + f * feature_stride].
struct Table {
  /// An embedding, [ids, features].
  static Table of_rows(const Tensor& matrix) {
    return {matrix.as(), matrix.rows(), matrix.columns(), matrix.columns(), 1};
  }
  /// The weight of a one-hot input, [features, ids].
  static Table of_columns(const Tensor& matrix) {
    return {matrix.as(), matrix.columns(), matrix.rows(), 1, matrix.columns()};
  }

  float* data = nullptr;
  std::int64_t ids = 0;
  std::int64_t features = 0;
  std::int64_t id_stride = 0;
  std::int64_t feature_stride = 0;
};

/// Row i of `to` becomes row ids[i] of the table.
void look_up(Context& context, const Matrix& table, const Tensor& ids, const MatrixView& to);
/// Adds row i of `from` to the vector of ids[i].
void add_by_id(Context& context, const Tensor& ids, const MatrixView& from, const Table& table);
/// Row i of `to`, over its whole stride, becomes zeros with a one at ids[i].
void one_hot(Context& context, const Tensor& ids, const MatrixView& to);
/// Writes `value` at the start of each of the first `rows` rows.
void fill_column(Context& context, const MatrixView& to, std::int64_t rows, float value);

/// sums[c] += the sum of column c.
void add_column_sums(Context& context, const Matrix& matrix, float* sums);
/// The floats of scratch space that add_column_sums needs.
std::int64_t column_sums_scratch(std::int64_t rows, std::int64_t columns);
/// sums[r] = the sum of row r, taken in double.
void sum_rows(Context& context, const Matrix& matrix, float* sums);

/// All of Kernels but the recurrent plans. A call that has no body here is beside its kernel.
class BasicKernels : public Kernels {
 public:
  explicit BasicKernels(Context& context) : context_(context) {}

  void gather_windows(const Tensor& tokens, const Tensor& starts, const Tensor& inputs,
                      const Tensor& targets) override;
  void unary(Unary op, const Tensor& x, const Tensor& y) override;
  void unary_backward(Unary op, const Tensor& y, const Tensor& dy, const Tensor& dx) override;
  void binary(Binary op, const Tensor& a, const Tensor& b, const Tensor& y) override;
  void scale(float factor, const Tensor& x, const Tensor& y) override;
  void weighted_softmax_loss(const Tensor& logits, const Tensor& targets, const Tensor& weights,
                             const Tensor& totals, const Tensor& dlogits) override;
  void linear_softmax_loss(const LinearLoss& problem) override;
  void adam_update(const AdamUpdate& update) override;

  StridedKernels& strided() override { return strided_; }

  void embedding(const Tensor& table, const Tensor& ids, const Tensor& y) override {
    look_up(context_, table, ids, {y.data, table.columns()});
  }

  void embedding_backward(const Tensor& ids, const Tensor& dy, const Tensor& dtable) override {
    add_by_id(context_, ids, {dy.data, dtable.columns()}, Table::of_rows(dtable));
  }

  void linear(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& y) override {
    const BlockCopy biases{{bias.data, 0}, MatrixView::of(y), y.rows(), y.columns()};
    if (bias) copy_blocks(context_, {&biases, 1});
    context_.multiply(Transpose::second, x, weight, bias ? Write::add : Write::overwrite, y);
  }

  void linear_backward(const Tensor& x, const Tensor& weight, const Tensor& dy, const Tensor& dx,
                       const Tensor& dweight, const Tensor& dbias) override {
    if (dx) context_.multiply(Transpose::none, dy, weight, Write::overwrite, dx);
    if (dweight) context_.multiply(Transpose::first, dy, x, Write::add, dweight);
    if (dbias) add_column_sums(context_, dy, dbias.as());
  }

  void dropout(const DropoutMask& mask, const Tensor& x, const Tensor& y) override {
    cuda::dropout(context_.stream(), mask, x.shape, 0, MatrixView::of(x), MatrixView::of(y));
  }

  void copy_columns(const Tensor& from, std::int64_t from_column, const Tensor& to,
                    std::int64_t to_column, std::int64_t count) override {
    const BlockCopy copy{MatrixView::of(from).at(0, from_column),
                         MatrixView::of(to).at(0, to_column), from.rows(), count};
    copy_blocks(context_, {&copy, 1});
  }

 protected:
  Context& context_;

 private:
  GpuStrided strided_{context_};
};

}  // namespace cairnn::cuda
