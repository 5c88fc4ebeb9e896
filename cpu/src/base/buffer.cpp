#include "base/buffer.h"

#include <sys/mman.h>

#include <cstdlib>
#include <limits>
#include <string>

#include "cairnn/core/error.h"

namespace cairnn::cpu {

Memory allocate_aligned(std::size_t bytes, std::size_t alignment) {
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

Buffer::Buffer(Index rows, Index stride) : stride_(stride) {
  constexpr Index kMostFloats = std::numeric_limits<Index>::max() / sizeof(float);
  size_ = stride > 0 && rows > kMostFloats / stride ? kMostFloats : rows * stride;
  memory_ = allocate_aligned(size_ * sizeof(float), kLine * sizeof(float));
}

}  // namespace cairnn::cpu
