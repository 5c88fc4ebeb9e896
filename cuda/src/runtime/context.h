#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "cairnn/core/device.h"
#include "cairnn/core/strided_kernels.h"
#include "runtime/gpu.h"
#include "runtime/status.h"
#include "runtime/stream.h"

namespace cairnn::cuda {

/// A row-major matrix on the device, whose rows start `stride` elements apart.
struct Matrix {
  Matrix(float* first, std::int64_t row_count, std::int64_t column_count, std::int64_t row_stride)
      : data(first), rows(row_count), columns(column_count), stride(row_stride) {}
  Matrix(const Tensor& tensor)  // NOLINT(google-explicit-constructor): every tensor is one
      : Matrix(tensor.as(), tensor.rows(), tensor.columns(), tensor.columns()) {}

  Matrix row_range(std::int64_t first, std::int64_t count) const {
    return {data + first * stride, count, columns, stride};
  }
  Matrix column_range(std::int64_t first, std::int64_t count) const {
    return {data + first, rows, count, stride};
  }

  float* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t stride;
};

/// Which factor of a product is read transposed.
enum class Transpose { none, first, second };
enum class Write { overwrite, add };

/// A stream, and a cuDNN handle that queues on it.
class CudnnStream {
 public:
  explicit CudnnStream(Gpu& gpu)
      : gpu_(gpu), stream_(gpu), cudnn_(create<decltype(cudnn_)>("starting", cudnnCreate)) {
    check(cudnnSetStream(cudnn_.get(), stream_.handle()), "starting");
  }

  CudaStream& stream() { return stream_; }
  cudnnHandle_t cudnn() {
    gpu_.bind();
    return cudnn_.get();
  }

 private:
  Gpu& gpu_;
  CudaStream stream_;
  Owned<cudnnHandle_t, cudnnDestroy> cudnn_;
};

/// What all arithmetic on one GPU shares: the compute stream and the libraries bound to it.
class Context {
 public:
  Context(Gpu& gpu, Precision precision);

  Gpu& gpu() { return gpu_; }
  Precision precision() const { return precision_; }
  CudaStream& stream() { return streams_.front().stream(); }
  /// Number 0 has the compute stream. The others run beside it, and are made when first asked for.
  CudnnStream& cudnn_stream(std::size_t index);

  /// Whether a recurrent layer this wide is bound by products that TF32 would speed up.
  bool would_gain_from_tf32(std::int64_t hidden_size) const;

  /// Holds `count` values until the next call. An outgrown block is kept, since a graph may hold
  /// its address.
  template <class T>
  T* scratch(std::int64_t count) {
    if (const std::size_t bytes = count * sizeof(T); scratch_.empty() || bytes > scratch_bytes_) {
      const std::size_t size = std::max({bytes, 2 * scratch_bytes_, std::size_t{1} << 16});
      scratch_.push_back(gpu_.allocate(size));
      scratch_bytes_ = size;
    }
    return reinterpret_cast<T*>(scratch_.back().get());
  }

  /// The same for a block of logits, which is too large to double: it grows to just `count`.
  float* logit_space(std::int64_t count);

  /// c = a b or c += a b, in the context's precision unless another is given.
  void multiply(Transpose transpose, const Matrix& a, const Matrix& b, Write write, const Matrix& c,
                std::optional<Precision> precision = {});
  /// As StridedKernels', for views whose two outer axes lie end to end.
  void multiply_batches(const View& a, const View& b, const View& c);

 private:
  Gpu& gpu_;
  Precision precision_;
  std::deque<CudnnStream> streams_;
  std::vector<Memory> scratch_;
  std::size_t scratch_bytes_ = 0;
  std::vector<Memory> logit_space_;
  std::int64_t logit_count_ = 0;
  Memory cublas_workspace_;
  Owned<cublasHandle_t, cublasDestroy> cublas_;
};

/// A size as cuBLAS and cuDNN take it. Throws DeviceError if it is too large for them.
int library_size(std::int64_t size);

}  // namespace cairnn::cuda
