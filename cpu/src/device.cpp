#include "cairnn/cpu/device.h"

#include <unistd.h>

#include <cstring>

#include "base/buffer.h"
#include "cairnn/core/collective.h"
#include "cairnn/core/error.h"
#include "device.h"

namespace cairnn {
namespace cpu {
namespace {

/// Work is done when its call returns, so every event has been reached.
class ReachedEvent final : public Event {
 public:
  void synchronize() override {}
};

class ImmediateStream final : public Stream {
 public:
  explicit ImmediateStream(Team& team) : team_(team) {}

  void upload(void* device, const void* host, std::size_t bytes) override {
    copy(device, host, bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    copy(host, device, bytes);
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    for_parts(bytes, [&](Range part) {
      std::memcpy(static_cast<std::byte*>(to) + part.begin,
                  static_cast<const std::byte*>(from) + part.begin, part.size());
    });
  }
  void zero(void* device, std::size_t bytes) override {
    for_parts(bytes, [&](Range part) {
      std::memset(static_cast<std::byte*>(device) + part.begin, 0, part.size());
    });
  }

  void record(Event& /*event*/) override {}
  void wait(Event& /*event*/) override {}
  void synchronize() override {}
  void* native() override { return nullptr; }

 private:
  /// One core cannot use all of the memory's bandwidth.
  template <class Task>
  void for_parts(std::size_t bytes, const Task& task) {
    constexpr Index kLeastBytes = 128 * 1024;
    if (bytes > 0) team_.for_shares(static_cast<Index>(bytes), kLeastBytes, 4096, task);
  }

  Team& team_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(const Simd& simd, int threads, Precision precision)
      : precision_(precision), simd_(simd), team_(threads) {}

  std::string name() const override { return "cpu"; }
  std::string description() const override {
    std::string text = std::to_string(team_.size()) +
                       (team_.size() == 1 ? " thread, " : " threads, ") + simd_.name;
    if (precision_ == Precision::bf16) {
      text += simd_.multiply_pairs != nullptr ? ", bf16" : ", emulated bf16";
    }
    return text;
  }
  int threads() const override { return team_.size(); }
  bool is_host() const override { return true; }

  Memory allocate(std::size_t bytes) override { return heap().allocate(bytes); }
  Memory allocate_host(std::size_t bytes) override {
    return allocate_aligned(bytes, static_cast<std::size_t>(sysconf(_SC_PAGESIZE)));
  }

  Kernels& kernels() override { return *kernels_; }
  Stream& compute_stream() override { return stream_; }
  Stream& copy_stream() override { return stream_; }
  std::unique_ptr<Event> make_event() override { return std::make_unique<ReachedEvent>(); }

  bool can_capture() const override { return false; }
  std::unique_ptr<Graph> capture(const std::function<void()>& /*work*/) override { return nullptr; }

  std::unique_ptr<Collective> make_collective(Control& control) override {
    return control.make_host_collective();
  }

 private:
  Precision precision_;
  Simd simd_;
  Team team_;
  std::unique_ptr<Kernels> kernels_ = make_kernels(simd_, team_, precision_);
  ImmediateStream stream_{team_};
};

}  // namespace

std::unique_ptr<Device> make_device_with(const Simd& simd, const DeviceOptions& options) {
  constexpr int kMostThreads = 4096;
  if (options.precision == Precision::tf32) {
    throw InputError("precision tf32 is for GPUs only; on the CPU use fp32 or bf16");
  }
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw InputError("cannot run " + std::to_string(options.threads) + " threads; give 1 to " +
                     std::to_string(kMostThreads) + ", or 0 for all allowed cores");
  }
  return std::make_unique<CpuDevice>(simd, options.threads > 0 ? options.threads : allowed_cores(),
                                     options.precision);
}

}  // namespace cpu

std::unique_ptr<Device> make_cpu_device(const DeviceOptions& options) {
  return cpu::make_device_with(cpu::best_simd(), options);
}

}  // namespace cairnn
