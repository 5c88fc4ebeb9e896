#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <limits>
#include <string>

#include "base/matrix.h"
#include "cairnn/core/device.h"
#include "cairnn/core/error.h"

namespace cairnn::cpu {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

[[noreturn]] inline void throw_out_of_memory(std::size_t bytes) {
  throw DeviceError("cpu: out of memory for " + std::to_string(bytes >> 20) +
                    " MiB; use a smaller model, batch size or number of unrollings");
}

/// Uninitialised memory. Throws DeviceError when there is too little.
inline Memory allocate_aligned(std::size_t bytes, std::size_t alignment) {
  const bool huge = bytes >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : alignment, std::max<std::size_t>(bytes, 1)) != 0) {
    throw_out_of_memory(bytes);
  }
  // Huge pages spare the TLB and fill the L2 cache evenly. It is only advice, so it may fail.
  if (huge) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(data), [](std::byte* owned) { std::free(owned); }};
}

/// Where buffers get their memory, which starts on a cache line. This one uses the heap.
class Allocator {
 public:
  virtual ~Allocator() = default;
  virtual Memory allocate(std::size_t bytes) {
    return allocate_aligned(bytes, kLine * sizeof(float));
  }
};

/// For what lasts. Blocks that are large, but less than a huge page, share such pages.
Allocator& heap();

/// An uninitialised matrix that starts on a cache line.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Index rows, Index stride, Allocator& allocator = heap()) : stride_(stride) {
    constexpr Index kMostFloats = std::numeric_limits<Index>::max() / sizeof(float);
    size_ = stride > 0 && rows > kMostFloats / stride ? kMostFloats : rows * stride;
    memory_ = allocator.allocate(size_ * sizeof(float));
  }

  static Buffer zeroed(Index rows, Index stride, Allocator& allocator) {
    Buffer buffer(rows, stride, allocator);
    std::fill_n(buffer.data(), buffer.size(), 0.0F);
    return buffer;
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
