#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cairnn/core/kernels.h"
#include "cairnn/core/replicas.h"
#include "cairnn/core/stream.h"

namespace cairnn {

/// The inputs of matrix products. Tensors, sums and master weights are fp32 in all three.
enum class Precision { fp32, tf32, bf16 };

struct DeviceOptions {
  int threads = 0;  ///< for the CPU; 0 takes every core that affinity and cgroups allow
  Precision precision = Precision::fp32;
  /// For Device::adopt_tuning. A Trainer needs none: it takes that of the checkpoint it resumes.
  std::string tuning;
};

/// Owned memory. It must not outlive its device; freeing it waits for work that may use it.
using Memory = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

/// A processor with its memory, streams and kernels. One thread drives it.
class Device {
 public:
  virtual ~Device() = default;

  /// "cpu" or "cuda:N".
  virtual std::string name() const = 0;
  /// For people, such as "2 threads, AVX-512".
  virtual std::string description() const = 0;
  /// Those that compute for a host device; 0 for any other.
  virtual int threads() const { return 0; }
  /// Whether host code may read and write the device's memory.
  virtual bool is_host() const = 0;
  /// The choices that the device made by trial, as opaque text.
  virtual std::string tuning() const { return {}; }
  /// Takes an earlier result of tuning() as its choices for the work that is set up from now on.
  virtual void adopt_tuning(const std::string& /*tuning*/) {}
  /// For people: each thing that the device has had to work round so far, with its cause.
  virtual std::vector<std::string> warnings() const { return {}; }

  /// Uninitialised, and aligned to 64 bytes at least. Throws DeviceError when there is too little.
  virtual Memory allocate(std::size_t bytes) = 0;
  /// Page-aligned host memory that downloads reach without blocking, fit for direct I/O.
  virtual Memory allocate_host(std::size_t bytes) = 0;

  virtual Kernels& kernels() = 0;
  virtual Stream& compute_stream() = 0;
  /// Runs beside the compute stream; events order the two.
  virtual Stream& copy_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;

  virtual bool can_capture() const = 0;
  /// Records, without running it, what `work` queues on the compute stream. Returns null if that
  /// fails, leaving the device usable.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) = 0;
  virtual bool capture_has_failed() const { return false; }

  /// All replicas call it together. While the result lives, this device's blocking calls throw
  /// ReplicaError instead of waiting past the deadline. `control` must outlive it.
  virtual std::unique_ptr<Collective> make_collective(Control& control) = 0;
};

/// Where a process computes: its device and, unless null, its place among the replicas.
struct Runtime {
  std::unique_ptr<Control> control;
  std::unique_ptr<Device> device;
};

/// A tensor that owns its device memory, which starts as zeros.
class Array {
 public:
  Array() = default;
  Array(Device& device, const Shape& shape, DType dtype = DType::f32);

  const Tensor& tensor() const { return tensor_; }

 private:
  Memory memory_;
  Tensor tensor_;
};

}  // namespace cairnn
