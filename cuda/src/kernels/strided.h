#pragma once

#include "cairnn/core/strided_kernels.h"
#include "runtime/context.h"

namespace cairnn::cuda {

/// The calls on views are in strided.cu, and those on rows in rows.cu.
class GpuStrided final : public StridedKernels {
 public:
  explicit GpuStrided(Context& context) : context_(context) {}

  void map(Map op, float k, const View& a, const View& b, const View& y) override;
  void reduce(Reduction op, const View& x, const View& y) override;
  void fill_padding(const Padding& padding, float value, const View& x) override;
  void multiply_batches(const View& a, const View& b, const View& y) override {
    context_.multiply_batches(a, b, y);
  }
  void cut_lengths(const Tensor& a, const Tensor& b, std::int32_t skipped, std::int32_t most,
                   const Tensor& y) override;
  void last_step(const Tensor& lengths, const Tensor& x, const Tensor& y) override;
  void last_step_backward(const Tensor& lengths, const Tensor& dy, const Tensor& dx) override;
  void argmax(const Tensor& x, const Tensor& y) override;
  void normalize(const Tensor& x, float epsilon, const Tensor& y, const Tensor& scales) override;
  void normalize_backward(const Tensor& y, const Tensor& scales, const Tensor& dy) override;
  void ctc(const CtcProblem& problem) override;

 private:
  Context& context_;
};

}  // namespace cairnn::cuda
