#include <cstdlib>
#include <utility>

#include "cairnn/core/collective.h"
#include "cairnn/core/phrase.h"
#include "plugin.h"
#include "replicas/nccl_collective.h"
#include "rnn/planner.h"
#include "runtime/context.h"

namespace cairnn::cuda {
namespace {

std::string cudnn_release() {
  const std::size_t version = cudnnGetVersion();
  return fmt::format("{}.{}", version / 10000, version / 100 % 100);
}

Precision require_support(const Gpu& gpu, Precision precision) {
  const cudaDeviceProp& chip = gpu.properties();
  const int capability = chip.major * 10 + chip.minor;
  const std::string has = fmt::format("{} has {}.{}", chip.name, chip.major, chip.minor);
  if (capability < 75) {
    throw DeviceError(phrase(
        "cairnn needs a GPU of compute capability 7.5 or more, and {}. Use `device` cpu", has));
  }
  if (precision != Precision::bf16) return precision;
  if (capability < 80) {
    throw InputError(
        phrase("`precision` bf16 needs a GPU of compute capability 8.0 or more, and {}. Use "
               "`precision` fp32",
               has));
  }
  if (cudnnGetVersion() < 91300) {
    throw InputError(
        phrase("`precision` bf16 needs cuDNN 9.13 or later, and this is {}. Update it, or use "
               "`precision` tf32",
               cudnn_release()));
  }
  return precision;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, const DeviceOptions& options)
      : gpu_(index), context_(gpu_, require_support(gpu_, options.precision)) {
    kernels_.adopt_tuning(options.tuning);
  }

  std::string name() const override { return "cuda:" + std::to_string(gpu_.index()); }

  std::string description() const override {
    const cudaDeviceProp& chip = gpu_.properties();
    return fmt::format("{}, sm_{}{}, {} MiB, cuDNN {}", chip.name, chip.major, chip.minor,
                       chip.totalGlobalMem >> 20, cudnn_release());
  }

  bool is_host() const override { return false; }
  std::string tuning() const override { return kernels_.tuning(); }
  void adopt_tuning(const std::string& tuning) override { kernels_.adopt_tuning(tuning); }
  std::vector<std::string> warnings() const override { return warnings_; }

  Memory allocate(std::size_t bytes) override { return gpu_.allocate(bytes); }
  Memory allocate_host(std::size_t bytes) override { return gpu_.allocate_host(bytes); }

  Kernels& kernels() override { return kernels_; }
  Stream& compute_stream() override { return context_.stream(); }
  Stream& copy_stream() override { return copy_stream_; }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CudaEvent>(gpu_); }

  bool can_capture() const override { return true; }
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    try {
      return context_.stream().capture(work);
    } catch (const DeviceError& error) {
      if (!std::exchange(capture_has_failed_, true)) {
        warnings_.push_back(
            std::string("a CUDA graph could not be captured, so its work is queued call by call, "
                        "which gives the same results more slowly. The cause: ") +
            error.what());
      }
      return nullptr;
    }
  }
  bool capture_has_failed() const override { return capture_has_failed_; }

  std::unique_ptr<Collective> make_collective(Control& control) override {
    return make_nccl_collective(gpu_, context_.stream(), control);
  }

 private:
  Gpu gpu_;
  Context context_;
  CudaStream copy_stream_{gpu_};
  std::vector<std::string> warnings_;
  PlanningKernels kernels_{context_, warnings_};
  bool capture_has_failed_ = false;
};

int count_devices(std::string& reason) {
  // A precaution. Our own cuBLAS handle has a work space of its own, and cuDNN 9 multiplies through
  // cuBLASLt, so neither should need it. But a handle that a user's operation shares between
  // streams repeats its bits only with this, which cuBLAS reads once, when it starts.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:2", /*replace=*/0);
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  reason = explain(status == cudaSuccess ? cudaErrorNoDevice : status);
  return 0;
}

std::unique_ptr<Device> open_gpu(int index, const DeviceOptions& options) {
  return std::make_unique<CudaDevice>(index, options);
}

}  // namespace
}  // namespace cairnn::cuda

const cairnn::CudaPlugin* cairnn_cuda_plugin() {
  static const cairnn::CudaPlugin plugin{.count_devices = cairnn::cuda::count_devices,
                                         .open = cairnn::cuda::open_gpu};
  return &plugin;
}
