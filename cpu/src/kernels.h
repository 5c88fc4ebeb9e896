#pragma once

#include <vector>

#include "cairnn/core/adam_update.h"
#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/kernels.h"
#include "cairnn/core/rnn_plan.h"
#include "gemm/gemm.h"

namespace cairnn::cpu {

/// Divides each kernel among the team. The routines and the team must outlive it.
class CpuKernels final : public Kernels {
 public:
  CpuKernels(const Simd& simd, Team& team, Precision precision);

  std::unique_ptr<RnnPlan> make_rnn(const RnnSpec& spec) override;
  void gather_windows(const Tensor& tokens, const Tensor& starts, const Tensor& inputs,
                      const Tensor& targets) override;
  void embedding(const Tensor& table, const Tensor& ids, const Tensor& y) override;
  void embedding_backward(const Tensor& ids, const Tensor& dy, const Tensor& dtable) override;
  void linear(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& y) override;
  void linear_backward(const Tensor& x, const Tensor& weight, const Tensor& dy, const Tensor& dx,
                       const Tensor& dweight, const Tensor& dbias) override;
  void dropout(const DropoutMask& mask, const Tensor& x, const Tensor& y) override;
  void unary(Unary op, const Tensor& x, const Tensor& y) override;
  void unary_backward(Unary op, const Tensor& y, const Tensor& dy, const Tensor& dx) override;
  void binary(Binary op, const Tensor& a, const Tensor& b, const Tensor& y) override;
  void scale(float factor, const Tensor& x, const Tensor& y) override;
  void copy_columns(const Tensor& from, std::int64_t from_column, const Tensor& to,
                    std::int64_t to_column, std::int64_t count) override;
  void softmax_loss(const Tensor& logits, const Tensor& targets, const Tensor& totals,
                    const Tensor& dlogits) override;
  void adam_update(const AdamUpdate& update) override;

 private:
  /// The elements of light work that repay handing them to another thread.
  static constexpr Index kLeastElements = 16 * 1024;

  /// The sum of term(range) over shares of [0, count), added in a fixed order.
  template <class Term>
  double sum_shares(Index count, Index least, Index step, const Term& term) {
    const int tasks = team_.tasks_for(count, std::max(least, step));
    team_.run(tasks, [&](int k) { partial_sums_[k] = term(share(count, tasks, k, step)); });
    double sum = 0;
    for (int k = 0; k < tasks; ++k) sum += partial_sums_[k];
    return sum;
  }

  /// y = x right + bias, where right is `weight` or its transpose.
  void pack_and_multiply(const Tensor& x, const Tensor& weight, bool transposed, float* bias,
                         const Tensor& y);

  const Simd& simd_;
  Team& team_;
  Products products_;
  Buffer packed_;  ///< grows to the largest linear layer
  std::vector<double> partial_sums_;
};

}  // namespace cairnn::cpu
