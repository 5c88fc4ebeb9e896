// For a library that saves and restores a device whose memory is the host's, as a CPU's is.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cairnn/ckpt/graph.h"

namespace cairnn::ckpt {

/// The threads that share a read of so many bytes. They may outnumber the cores, since a disk needs
/// several requests at once.
inline std::size_t threads_for_reading(std::uint64_t bytes) {
  constexpr std::uint64_t kBytesWorthAThread = 4 << 20;
  return std::clamp<std::uint64_t>(bytes / kBytesWorthAThread, 1, 8);
}

/// A restore that is given this Upload reads straight into the tensors.
struct HostUpload {
  void operator()(void* device, const void* host, std::size_t bytes) const {
    std::memcpy(device, host, bytes);
  }
};

/// The same plan, but `save` copies the device's tensors itself, on up to `threads` threads, and
/// checksums each piece while it is in the cache. Such a device leaves no core for the writer, and
/// all its threads would wait for the one that the checksums displaced. Nothing may write to those
/// tensors during `save`.
Plan for_host_device(const Plan& plan, int threads);

}  // namespace cairnn::ckpt
