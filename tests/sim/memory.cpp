#include "sim/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <string>

#include "sim/settings.h"

namespace cairnn::sim {
namespace {

constexpr std::size_t kArenaBytes = std::size_t{16} << 30;
constexpr std::size_t kZone = 256;  // also cudaMalloc's alignment
constexpr int kNanByte = 0xff;

// AddressSanitizer watches the zones itself, reads included.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kCompareZones = false;
#else
constexpr bool kCompareZones = true;
#endif

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// Signalling NaNs that differ from zone to zone, so that an overrun which computes with one zone,
// or copies it, still changes another.
const std::byte* zone_pattern(std::size_t offset) {
  constexpr std::size_t kVariants = 61;
  static const auto words = [] {
    std::array<std::uint32_t, kZone / 4 + kVariants + 1> made{};
    for (std::size_t i = 0; i < made.size(); ++i) made[i] = 0xffa0ff80U + i;
    return made;
  }();
  return reinterpret_cast<const std::byte*>(&words[offset / kZone % kVariants]) + offset % 4;
}

std::uintptr_t arena_start = 0;
struct sigaction earlier_handler;

// Any other fault comes again when this returns, and goes to the earlier handler.
void on_segmentation_fault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (reinterpret_cast<std::uintptr_t>(info->si_addr) - arena_start < kArenaBytes) {
    violation("host code touched device memory, or a kernel went far outside it");
  }
  sigaction(SIGSEGV, &earlier_handler, nullptr);
}

}  // namespace

DeviceMemory::DeviceMemory() {
  void* arena =
      mmap(nullptr, kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(arena != MAP_FAILED, "there is no address space for device memory");
  madvise(arena, kArenaBytes, MADV_HUGEPAGE);  // makes opening and closing cheap
  base_ = static_cast<std::byte*>(arena);
  arena_start = reinterpret_cast<std::uintptr_t>(arena);
  struct sigaction action {};
  action.sa_sigaction = on_segmentation_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &earlier_handler);
}

std::size_t DeviceMemory::find_gap(std::size_t span) const {
  std::size_t start = 0;
  for (const auto& [offset, size] : blocks_) {
    if (offset - kZone - start >= span) break;
    start = offset + round_up(size, kZone) + kZone;
  }
  return start;
}

void* DeviceMemory::allocate(std::size_t bytes) {
  if (bytes > (settings().memory_mib << 20) - used_) return nullptr;
  const std::size_t span = round_up(bytes, kZone) + 2 * kZone;
  const std::size_t start = find_gap(span);
  if (start + span > kArenaBytes) return nullptr;
  high_water_ = std::max(high_water_, round_up(start + span, std::size_t{2} << 20));
  const std::size_t offset = start + kZone;
  open();
  ASAN_UNPOISON_MEMORY_REGION(base_ + start, span);
  std::memcpy(base_ + start, zone_pattern(start), kZone);
  std::memset(base_ + offset, kNanByte, bytes);
  std::memcpy(base_ + offset + bytes, zone_pattern(offset + bytes), kZone);
  ASAN_POISON_MEMORY_REGION(base_ + start, kZone);
  ASAN_POISON_MEMORY_REGION(base_ + offset + bytes, span - kZone - bytes);
  blocks_[offset] = bytes;
  used_ += bytes;
  close();
  return base_ + offset;
}

void DeviceMemory::free(void* block) {
  const auto found = blocks_.find(static_cast<std::byte*>(block) - base_);
  require(found != blocks_.end(), "cudaFree of what is not a live block");
  open();
  std::memset(block, kNanByte, found->second);
  ASAN_POISON_MEMORY_REGION(block, found->second);
  used_ -= found->second;
  blocks_.erase(found);
  close();
}

bool DeviceMemory::owns(const void* address) const {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(base_) <
         kArenaBytes;
}

bool DeviceMemory::holds(const void* address, std::size_t bytes) const {
  if (!owns(address)) return false;
  const std::size_t offset = static_cast<const std::byte*>(address) - base_;
  const auto next = blocks_.upper_bound(offset);
  if (next == blocks_.begin()) return false;
  const auto [start, size] = *std::prev(next);
  return offset + bytes <= start + size;
}

void DeviceMemory::require_range(const void* address, std::size_t bytes,
                                 std::string_view what) const {
  if (bytes == 0 || holds(address, bytes)) return;
  violation(std::string(what) + ": " + std::to_string(bytes) +
            " bytes are not inside one block of device memory");
}

void DeviceMemory::protect(int access) {
  require(mprotect(base_, high_water_, access) == 0, "mprotect failed");
}

void DeviceMemory::open() {
  if (!open_) protect(PROT_READ | PROT_WRITE);
  open_ = true;
}

void DeviceMemory::close() {
  if (!open_) return;
  for (const auto& [offset, size] : blocks_) {
    for (const std::size_t zone : {offset - kZone, offset + size}) {
      if (!kCompareZones || std::memcmp(base_ + zone, zone_pattern(zone), kZone) == 0) continue;
      violation("overrun of a block of " + std::to_string(size) + " bytes");
    }
  }
  protect(PROT_NONE);
  open_ = false;
}

}  // namespace cairnn::sim
