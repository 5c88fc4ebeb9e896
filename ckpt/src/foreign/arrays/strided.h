#pragma once

#include "files/bytes.h"

namespace cairnn::ckpt {

/// The widest element of a view that is not dense.
inline constexpr std::uint64_t kMaxGatheredElementBytes = kPageBytes;

/// Where a tensor's elements lie in a storage. The offset and strides count elements.
struct StridedView {
  std::uint64_t element_bytes = 1;
  std::uint64_t offset = 0;
  Shape shape;
  Shape strides;

  /// Throws Malformed unless every element lies within a storage of this size.
  void check(std::uint64_t storage_bytes) const;
  /// Whether the elements lie one after another, in row-major order.
  bool is_dense() const;
};

/// Streams a checked view in row-major order, in pieces of whole elements and in bounded memory.
void stream_view(const Bytes& storage, const StridedView& view, const Sink& sink);

}  // namespace cairnn::ckpt
