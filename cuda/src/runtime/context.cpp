#include "runtime/context.h"

#include <limits>

#include "cairnn/core/error.h"

namespace cairnn::cuda {
namespace {

cublasComputeType_t compute_type(Precision precision) {
  switch (precision) {
    case Precision::tf32:
      return CUBLAS_COMPUTE_32F_FAST_TF32;
    case Precision::bf16:
      return CUBLAS_COMPUTE_32F_FAST_16BF;
    case Precision::fp32:
      break;
  }
  return CUBLAS_COMPUTE_32F;
}

}  // namespace

Context::Context(Gpu& gpu, Precision precision) : gpu_(gpu), precision_(precision) {
  streams_.emplace_back(gpu);
  // With a work space of its own, of the size that NVIDIA recommends for the chip, cuBLAS repeats
  // its bits and allocates nothing inside a graph. Setting the stream resets it, so that is first.
  const std::size_t workspace_bytes = std::size_t{gpu.properties().major >= 9 ? 32U : 4U} << 20;
  cublas_workspace_ = gpu.allocate(workspace_bytes);
  cublas_ = create<decltype(cublas_)>("starting", cublasCreate);
  check(cublasSetStream(cublas_.get(), stream().handle()), "starting");
  check(cublasSetWorkspace(cublas_.get(), cublas_workspace_.get(), workspace_bytes), "starting");
}

CudnnStream& Context::cudnn_stream(std::size_t index) {
  while (streams_.size() <= index) streams_.emplace_back(gpu_);
  return streams_[index];
}

bool Context::would_gain_from_tf32(std::int64_t hidden_size) const {
  constexpr std::int64_t kWideUnits = 256;  // a narrower layer waits for launches, not for products
  return precision_ == Precision::fp32 && gpu_.properties().major >= 8 && hidden_size >= kWideUnits;
}

float* Context::logit_space(std::int64_t count) {
  if (logit_space_.empty() || count > logit_count_) {
    logit_space_.push_back(gpu_.allocate(count * sizeof(float)));
    logit_count_ = count;
  }
  return reinterpret_cast<float*>(logit_space_.back().get());
}

void Context::multiply(Transpose transpose, const Matrix& a, const Matrix& b, Write write,
                       const Matrix& c, std::optional<Precision> precision) {
  if (c.rows == 0 || c.columns == 0) return;
  const auto operation = [transpose](Transpose factor) {
    return transpose == factor ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  const auto stride = [](const Matrix& matrix) {
    return library_size(std::max<std::int64_t>(matrix.stride, 1));
  };
  const std::int64_t inner = transpose == Transpose::first ? a.rows : a.columns;
  const float alpha = 1;
  const float beta = write == Write::add ? 1 : 0;
  gpu_.bind();
  // cuBLAS is column-major, and so sees each matrix transposed: it computes c^T = b^T a^T.
  check(cublasGemmEx(cublas_.get(), operation(Transpose::second), operation(Transpose::first),
                     library_size(c.columns), library_size(c.rows), library_size(inner), &alpha,
                     b.data, CUDA_R_32F, stride(b), a.data, CUDA_R_32F, stride(a), &beta, c.data,
                     CUDA_R_32F, stride(c), compute_type(precision.value_or(precision_)),
                     CUBLAS_GEMM_DEFAULT),
        "multiplying matrices");
}

void Context::multiply_batches(const View& a, const View& b, const View& c) {
  struct Operand {
    explicit Operand(const View& view)
        : by_columns(view.sizes[3] > 1 && view.strides[3] != 1),
          operation(by_columns ? CUBLAS_OP_T : CUBLAS_OP_N),
          stride(library_size(by_columns ? view.strides[3]
                                         : std::max(view.strides[2], view.sizes[3]))),
          batch_stride(view.strides[view.sizes[1] > 1 ? 1 : 0]) {}

    bool by_columns;
    cublasOperation_t operation;
    int stride;
    std::int64_t batch_stride;
  };
  const Operand left(a), right(b), result(c);
  const float alpha = 1, beta = 0;
  gpu_.bind();
  check(cublasGemmStridedBatchedEx(
            cublas_.get(), right.operation, left.operation, library_size(c.sizes[3]),
            library_size(c.sizes[2]), library_size(a.sizes[3]), &alpha, b.data, CUDA_R_32F,
            right.stride, right.batch_stride, a.data, CUDA_R_32F, left.stride, left.batch_stride,
            &beta, c.data, CUDA_R_32F, result.stride, result.batch_stride,
            library_size(c.sizes[0] * c.sizes[1]), compute_type(precision_), CUBLAS_GEMM_DEFAULT),
        "multiplying matrices");
}

int library_size(std::int64_t size) {
  if (size > std::numeric_limits<int>::max()) {
    throw DeviceError("a size of " + std::to_string(size) +
                      " is too large for cuBLAS and cuDNN. Use a smaller batch");
  }
  return static_cast<int>(size);
}

}  // namespace cairnn::cuda
