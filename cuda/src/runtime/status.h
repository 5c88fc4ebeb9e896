#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <memory>
#include <string>
#include <type_traits>

namespace cairnn::cuda {

/// Each throws DeviceError unless the status is success. `doing` completes "failed while ...".
void check(cudaError_t status, const char* doing);
void check(cublasStatus_t status, const char* doing);
void check(cudnnStatus_t status, const char* doing);

/// The cause of a failure, and the way out.
std::string explain(cudaError_t status);

template <auto kDestroy>
struct Destroyer {
  void operator()(auto handle) const { kDestroy(handle); }
};

/// Owns a handle of one of NVIDIA's libraries.
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

/// Calls `function(&handle, arguments...)` and takes the handle.
template <class OwnedHandle, class Function, class... Arguments>
OwnedHandle create(const char* doing, Function function, Arguments... arguments) {
  typename OwnedHandle::pointer handle = nullptr;
  check(function(&handle, arguments...), doing);
  return OwnedHandle(handle);
}

}  // namespace cairnn::cuda
