#pragma once

#include <cstdint>

#include "cairnn/core/any_device.h"

namespace cairnn {

/// Element (t, b, f) of a [steps, streams, features] tensor takes 16 random bits from
/// Philox4x32-7, with the key {low half of `key`, high half} and the counter
/// {f / 8, drawn_step(t), first_stream + b, *batch_count}: those of word (f % 8) / 2, the low ones
/// for an even f. It is kept, and multiplied by 1 / (1 - rate), if they are at least round(rate *
/// 65536), and else becomes 0. So masks agree across devices, thread counts and replica counts.
struct DropoutMask {
  float rate = 0;
  std::uint64_t key = 0;
  std::uint32_t first_stream = 0;
  const std::uint32_t* batch_count = nullptr;  ///< on the device, so that a graph sees it change
  bool locked = false;                         ///< every step has the first one's mask

  CAIRNN_ANY_DEVICE std::uint32_t drawn_step(std::int64_t step) const {
    return locked ? 0 : static_cast<std::uint32_t>(step);
  }
};

}  // namespace cairnn
