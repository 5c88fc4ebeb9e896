#include "runtime/status.h"

#include <array>

#include "cairnn/core/phrase.h"

namespace cairnn::cuda {
namespace {

constexpr const char* kMemoryAdvice =
    "Lower `batch_size` or `num_unrollings` (`update_cycle` keeps the effective batch), or end "
    "the other programs that nvidia-smi lists";
constexpr const char* kDoctorAdvice = "Run `cairnn doctor` to test the GPU";

std::string cuda_release(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// The runtime has one status for a missing driver and for an old one.
std::string explain_driver() {
  int supported = 0;
  if (cudaDriverGetVersion(&supported) != cudaSuccess || supported == 0) {
    return "no NVIDIA driver is loaded. Install one, or start the container with `--gpus all`";
  }
  return "the NVIDIA driver supports CUDA " + cuda_release(supported) + ", and this build needs " +
         cuda_release(CUDART_VERSION) + ". Update the driver, or build with an older toolkit";
}

[[noreturn]] void throw_failure(const char* library, const char* doing, const std::string& cause) {
  throw DeviceError(std::string(library) + " failed while " + doing + ": " + cause);
}

}  // namespace

std::string explain(cudaError_t status) {
  const std::string text = cudaGetErrorString(status);
  switch (status) {
    case cudaErrorInsufficientDriver:
      return explain_driver();
    case cudaErrorNoDevice:
      return "the NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case cudaErrorSystemDriverMismatch:
      return "the NVIDIA driver's library and kernel module differ in version. Restart the host";
    case cudaErrorMemoryAllocation:
      return text + ". " + spelled(kMemoryAdvice);
    case cudaErrorDevicesUnavailable:
      return text +
             spelled(". Another program holds this GPU; choose another with `device` cuda:N");
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return text + ". Build again with -DCMAKE_CUDA_ARCHITECTURES=native";
    case cudaErrorStreamCaptureUnsupported:
    case cudaErrorStreamCaptureInvalidated:
    case cudaErrorStreamCaptureIsolation:
    case cudaErrorStreamCaptureUnjoined:
      return text + ". Some call in it does more than queue work on the compute stream";
    default:
      return text + ". " + kDoctorAdvice;
  }
}

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  // Left set, the error would be blamed on a later call, such as a launch inside cuDNN.
  cudaGetLastError();
  throw_failure("CUDA", doing, explain(status));
}

void check(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const char* advice = status == CUBLAS_STATUS_ALLOC_FAILED ? kMemoryAdvice : kDoctorAdvice;
  throw_failure("cuBLAS", doing,
                std::string(cublasGetStatusString(status)) + ". " + spelled(advice));
}

void check(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  std::string cause = cudnnGetErrorString(status);
  if (detail[0] != '\0') cause += std::string(" (") + detail.data() + ")";
  const char* advice = kDoctorAdvice;
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) advice = kMemoryAdvice;
  if (status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH ||
      status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED) {
    advice = "Let LD_LIBRARY_PATH reach one whole copy of cuDNN";
  }
  throw_failure("cuDNN", doing, cause + ". " + spelled(advice));
}

}  // namespace cairnn::cuda
