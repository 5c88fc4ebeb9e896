#include "write/host_memory.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <numeric>

#include "files/checksums.h"
#include "files/io.h"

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

constexpr std::size_t kLine = 64;

/// A buffer is read next by the disk, so a long copy need not fetch it into the cache first. memcpy
/// does without that only for blocks far larger than most tensors. `to` and `bytes` are multiples
/// of kLine, and a fence must follow.
void copy_past_cache(std::byte* to, const std::byte* from, std::size_t bytes) {
#if defined(__SSE2__)
  for (std::size_t at = 0; at < bytes; at += kLine) {
    const auto* source = reinterpret_cast<const __m128i*>(from + at);
    auto* target = reinterpret_cast<__m128i*>(to + at);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
#else
  std::memcpy(to, from, bytes);
#endif
}

/// Returns the checksum if it is wanted, or else 0.
std::uint32_t copy_part(std::byte* to, const std::byte* from, std::size_t bytes, bool checksum) {
  constexpr std::size_t kLong = 256 << 10;
  // Short enough that the stores of one piece drain while the next is checksummed.
  const std::size_t piece_bytes = checksum ? 2048 : bytes;
  std::uint32_t crc = 0;
  std::size_t at = 0;
  const auto take = [&](std::size_t count, auto copy) {
    copy(to + at, from + at, count);
    if (checksum) crc = crc32_of({from + at, count}, crc);
    at += count;
  };
  if (bytes >= kLong) {
    take(-reinterpret_cast<std::uintptr_t>(to) % kLine, std::memcpy);
    while (bytes - at >= kLine)
      take(std::min(piece_bytes, bytes - at) / kLine * kLine, copy_past_cache);
#if defined(__SSE2__)
    _mm_sfence();
#endif
  }
  take(bytes - at, std::memcpy);
  return crc;
}

std::vector<std::uint32_t> copy_in_shares(std::span<const Copy> copies, std::size_t most_threads,
                                          std::size_t bytes_worth_a_thread, bool checksum) {
  std::vector<std::uint64_t> sizes(copies.size());
  std::ranges::transform(copies, sizes.begin(), &Copy::bytes);
  const std::size_t threads = std::clamp<std::size_t>(
      std::reduce(sizes.begin(), sizes.end()) / bytes_worth_a_thread, 1, most_threads);
  return work_in_shares(
      sizes, threads, [&](std::size_t run, std::uint64_t begin, std::uint64_t end) {
        return copy_part(static_cast<std::byte*>(copies[run].slot) + begin,
                         static_cast<const std::byte*>(copies[run].source) + begin, end - begin,
                         checksum);
      });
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
  copy_in_shares(copies, cores_for_copying(), 16 << 20, false);
}

std::vector<std::uint32_t> copy_with_checksums(std::span<const Copy> copies, std::size_t threads) {
  constexpr std::size_t kEnough = 8;
  return copy_in_shares(copies, std::min(threads, kEnough), 4 << 20, true);
}

}  // namespace cairnn::ckpt
