#include "cuda_kernels.h"

#include "cairnn/core/adam_update.h"
#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/rnn_plan.h"
#include "kernels/kernels.h"
#include "rnn/cells.h"

namespace cairnn::cuda {
namespace {

class CudaKernels final : public Kernels {
 public:
  CudaKernels(Context& context, RnnPlanner& planner) : context_(context), planner_(planner) {}

  std::unique_ptr<RnnPlan> make_rnn(const RnnSpec& spec) override { return planner_.make(spec); }
  bool overlaps_layers(Cell cell) const override { return gpu_cell(cell).make_own_plan == nullptr; }

  void gather_windows(const Tensor& tokens, const Tensor& starts, const Tensor& inputs,
                      const Tensor& targets) override {
    cuda::gather_windows(context_, tokens, starts, inputs, targets);
  }

  void embedding(const Tensor& table, const Tensor& ids, const Tensor& y) override {
    look_up(context_, table, ids, {y.data, table.columns()});
  }

  void embedding_backward(const Tensor& ids, const Tensor& dy, const Tensor& dtable) override {
    add_by_id(context_, ids, {dy.data, dtable.columns()}, Table::of_rows(dtable));
  }

  void linear(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& y) override {
    if (bias) copy({{bias.data, 0}, {y.data, y.columns()}, y.rows(), y.columns()});
    context_.multiply(Transpose::second, x, weight, bias ? Write::add : Write::overwrite, y);
  }

  void linear_backward(const Tensor& x, const Tensor& weight, const Tensor& dy, const Tensor& dx,
                       const Tensor& dweight, const Tensor& dbias) override {
    if (dx) context_.multiply(Transpose::none, dy, weight, Write::overwrite, dx);
    if (dweight) context_.multiply(Transpose::first, dy, x, Write::add, dweight);
    if (dbias) add_column_sums(context_, dy, dbias.as());
  }

  void dropout(const DropoutMask& mask, const Tensor& x, const Tensor& y) override {
    cuda::dropout(context_.stream(), mask, x.shape, 0, Place::of(x), Place::of(y));
  }

  void unary(Unary op, const Tensor& x, const Tensor& y) override {
    cuda::unary(context_, op, x, y);
  }

  void unary_backward(Unary op, const Tensor& y, const Tensor& dy, const Tensor& dx) override {
    cuda::unary_backward(context_, op, y, dy, dx);
  }

  void binary(Binary op, const Tensor& a, const Tensor& b, const Tensor& y) override {
    cuda::binary(context_, op, a, b, y);
  }

  void scale(float factor, const Tensor& x, const Tensor& y) override {
    cuda::scale(context_, factor, x, y);
  }

  void copy_columns(const Tensor& from, std::int64_t from_column, const Tensor& to,
                    std::int64_t to_column, std::int64_t count) override {
    copy({{from.as() + from_column, from.columns()},
          {to.as() + to_column, to.columns()},
          from.rows(),
          count});
  }

  void softmax_loss(const Tensor& logits, const Tensor& targets, const Tensor& totals,
                    const Tensor& dlogits) override {
    cuda::softmax_loss(context_, logits, targets, totals, dlogits);
  }

  void adam_update(const AdamUpdate& update) override { cuda::adam_update(context_, update); }

 private:
  void copy(const BlockCopy& block) { copy_blocks(context_, {&block, 1}); }

  Context& context_;
  RnnPlanner& planner_;
};

}  // namespace

std::unique_ptr<Kernels> make_kernels(Context& context, RnnPlanner& planner) {
  return std::make_unique<CudaKernels>(context, planner);
}

}  // namespace cairnn::cuda
