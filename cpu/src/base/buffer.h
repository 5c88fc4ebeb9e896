#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <limits>
#include <string>

#include "base/matrix.h"
#include "cairnn/core/device.h"
#include "cairnn/core/error.h"

namespace cairnn::cpu {

/// Uninitialised memory. Throws DeviceError when there is too little.
inline Memory allocate_aligned(std::size_t bytes, std::size_t alignment) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const bool huge = bytes >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : alignment, std::max<std::size_t>(bytes, 1)) != 0) {
    throw DeviceError("cpu: out of memory for " + std::to_string(bytes >> 20) +
                      " MiB; use a smaller model, batch size or number of unrollings");
  }
  // Huge pages spare the TLB and fill the L2 cache evenly. It is only advice, so it may fail.
  if (huge) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(data), [](std::byte* owned) { std::free(owned); }};
}

/// An uninitialised matrix that starts on a cache line.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Index rows, Index stride) : stride_(stride) {
    constexpr Index kMostFloats = std::numeric_limits<Index>::max() / sizeof(float);
    size_ = stride > 0 && rows > kMostFloats / stride ? kMostFloats : rows * stride;
    memory_ = allocate_aligned(size_ * sizeof(float), kLine * sizeof(float));
  }

  float* data() const { return reinterpret_cast<float*>(memory_.get()); }
  Index size() const { return size_; }
  Matrix from(Index row, Index column = 0) const {
    return Matrix{data(), stride_}.from(row, column);
  }

 private:
  Memory memory_;
  Index size_ = 0;
  Index stride_ = 0;
};

}  // namespace cairnn::cpu
