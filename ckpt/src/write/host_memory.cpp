#include "write/host_memory.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <future>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace cairnn::ckpt {
namespace {

std::size_t cores_for_copying() {
  constexpr int kEnough = 4;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  return std::clamp(CPU_COUNT(&allowed), 1, kEnough);
}

/// A buffer is read next by the disk, so a long copy need not fetch it into the cache first. memcpy
/// does without that only for blocks far larger than most tensors.
void copy_past_cache(std::byte* to, const std::byte* from, std::size_t bytes) {
#if defined(__SSE2__)
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kLong = 256 << 10;
  if (bytes >= kLong) {
    std::size_t at = -reinterpret_cast<std::uintptr_t>(to) % kLine;
    std::memcpy(to, from, at);
    for (; at + kLine <= bytes; at += kLine) {
      const auto* source = reinterpret_cast<const __m128i*>(from + at);
      auto* target = reinterpret_cast<__m128i*>(to + at);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
    }
    _mm_sfence();
    to += at;
    from += at;
    bytes -= at;
  }
#endif
  std::memcpy(to, from, bytes);
}

/// Copies the bytes from `begin` to `end` of all the copies laid end to end.
void copy_share(std::span<const Copy> copies, std::size_t begin, std::size_t end) {
  std::size_t at = 0;
  for (const Copy& copy : copies) {
    const std::size_t from = std::max(begin, at) - at;
    const std::size_t to = std::clamp(end, at, at + copy.bytes) - at;
    if (from < to) {
      copy_past_cache(static_cast<std::byte*>(copy.slot) + from,
                      static_cast<const std::byte*>(copy.source) + from, to - from);
    }
    at += copy.bytes;
  }
}

}  // namespace

SlotMemory allocate_pages(std::size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    const int code = errno;
    throw IoError("cannot allocate " + std::to_string(bytes) + " bytes for a snapshot", code);
  }
  // Only a hint. Huge pages make both the copy and direct I/O cheaper.
  madvise(pages, bytes, MADV_HUGEPAGE);
  SlotMemory memory(static_cast<std::byte*>(pages),
                    [bytes](std::byte* start) { munmap(start, bytes); });
  for (std::size_t at = 0; at < bytes; at += kPageBytes) memory[at] = std::byte{0};
  return memory;
}

void copy_on_host(std::span<const Copy> copies) {
  constexpr std::size_t kBytesWorthAThread = 16 << 20;
  std::size_t total = 0;
  for (const Copy& copy : copies) total += copy.bytes;
  const std::size_t shares = total < 2 * kBytesWorthAThread
                                 ? 1
                                 : std::min(total / kBytesWorthAThread, cores_for_copying());
  std::vector<std::future<void>> helpers;
  for (std::size_t share = 1; share < shares; ++share) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, copy_share, copies,
                                 total * share / shares, total * (share + 1) / shares));
  }
  copy_share(copies, 0, total / shares);
  for (auto& helper : helpers) helper.get();
}

}  // namespace cairnn::ckpt
