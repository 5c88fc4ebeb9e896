// A stand-in for cuBLAS.

#include <cublas_v2.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "sim/dense.h"
#include "sim/machine.h"

using cairnn::sim::Dense;
using cairnn::sim::Fraction;
using cairnn::sim::LockedMachine;
using cairnn::sim::require;

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};

namespace {

/// op(X) is [rows, columns], and X is stored by columns.
struct Operand {
  const float* data;
  cublasOperation_t operation;
  int rows;
  int columns;
  int leading;

  int stored_rows() const { return operation == CUBLAS_OP_N ? rows : columns; }
  std::size_t index(int row, int column) const {
    return operation == CUBLAS_OP_N ? row + std::size_t{1} * column * leading
                                    : column + std::size_t{1} * row * leading;
  }
  std::size_t bytes() const {
    return rows == 0 || columns == 0 ? 0 : (index(rows - 1, columns - 1) + 1) * sizeof(float);
  }
  Dense read() const {
    Dense result(rows, columns);
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) result(i, j) = data[index(i, j)];
    }
    return result;
  }
};

Fraction fraction_of(cublasComputeType_t type) {
  if (type == CUBLAS_COMPUTE_32F_FAST_16BF) return Fraction::bf16;
  if (type == CUBLAS_COMPUTE_32F_FAST_TF32) return Fraction::tf32;
  require(type == CUBLAS_COMPUTE_32F, "this compute type of cuBLAS is not simulated");
  return Fraction::fp32;
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "simulated cuBLAS error"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  *handle = {streamId, false};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  size_t workspaceSizeInBytes) {
  LockedMachine()->memory().require_range(workspace, workspaceSizeInBytes, "cublasSetWorkspace");
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  handle->has_workspace = true;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* A, cudaDataType Atype, int lda, const void* B,
                            cudaDataType Btype, int ldb, const void* beta, void* C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t /*algo*/) {
  require(Atype == CUDA_R_32F && Btype == CUDA_R_32F && Ctype == CUDA_R_32F,
          "only fp32 matrices are simulated in cuBLAS");
  require(handle->has_workspace, "cuBLAS has no work space of its own, so it may allocate");
  const Operand a{static_cast<const float*>(A), transa, m, k, lda};
  const Operand b{static_cast<const float*>(B), transb, k, n, ldb};
  const Operand c{static_cast<const float*>(C), CUBLAS_OP_N, m, n, ldc};
  const LockedMachine machine;
  for (const Operand& operand : {a, b, c}) {
    if (operand.rows < 0 || operand.columns < 0 ||
        operand.leading < std::max(1, operand.stored_rows())) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    machine->memory().require_range(operand.data, operand.bytes(), "cublasGemmEx");
  }
  require(C != A && C != B, "cublasGemmEx cannot work in place");
  const bool faulty = cairnn::sim::settings().fault == cairnn::sim::Fault::wrong_products;
  const float gain = *static_cast<const float*>(alpha) * (faulty ? 1.25F : 1);
  const float kept = *static_cast<const float*>(beta);
  // A fast compute type allows rounding without promising it, so a vector's product does without.
  const Fraction allowed = fraction_of(computeType);
  const Fraction fraction = m == 1 || n == 1 ? Fraction::fp32 : allowed;
  const auto multiply = [=] {
    const Dense result = product(a.read(), b.read(), fraction);
    for (int j = 0; j < n; ++j) {
      for (int i = 0; i < m; ++i) {
        float& target = static_cast<float*>(C)[c.index(i, j)];
        target = gain * result(i, j) + (kept == 0 ? 0 : kept * target);
      }
    }
  };
  const cudaError_t status =
      machine->submit(handle->stream, "gemm", multiply, cairnn::sim::kProductDuration);
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void* alpha, const void* A, cudaDataType Atype,
                                          int lda, long long strideA, const void* B,
                                          cudaDataType Btype, int ldb, long long strideB,
                                          const void* beta, void* C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount,
                                          cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  require(batchCount <= 1 || strideC >= 1LL * ldc * n, "a batch's results overlap");
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  for (int i = 0; i < batchCount && status == CUBLAS_STATUS_SUCCESS; ++i) {
    status = cublasGemmEx(handle, transa, transb, m, n, k, alpha,
                          static_cast<const float*>(A) + i * strideA, Atype, lda,
                          static_cast<const float*>(B) + i * strideB, Btype, ldb, beta,
                          static_cast<float*>(C) + i * strideC, Ctype, ldc, computeType, algo);
  }
  return status;
}
