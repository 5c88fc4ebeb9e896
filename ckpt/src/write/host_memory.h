#pragma once

#include <span>

#include "cairnn/ckpt/writer.h"

namespace cairnn::ckpt {

/// Page-aligned, and backed by memory at once, so that no snapshot stalls on page faults.
SlotMemory allocate_pages(std::size_t bytes);

/// Shares a large job among a few threads, since one core cannot fill the memory bus.
void copy_on_host(std::span<const Copy> copies);
/// Likewise, on up to `threads` threads, and returns each copy's checksum.
std::vector<std::uint32_t> copy_with_checksums(std::span<const Copy> copies, std::size_t threads);

}  // namespace cairnn::ckpt
