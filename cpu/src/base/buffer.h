#pragma once

#include <cstddef>

#include "base/matrix.h"
#include "cairnn/core/device.h"

namespace cairnn::cpu {

/// Uninitialised memory. Throws DeviceError when there is too little.
Memory allocate_aligned(std::size_t bytes, std::size_t alignment);

/// An uninitialised matrix that starts on a cache line.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Index rows, Index stride);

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
