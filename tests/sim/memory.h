#pragma once

#include <cstddef>
#include <map>
#include <string_view>

namespace cairnn::sim {

/// The simulated GPUs' memory. Host code that touches it is stopped, fresh and freed memory is NaN,
/// and each block lies between two guard zones, which read as NaN and must never be written.
class DeviceMemory {
 public:
  DeviceMemory();

  /// Null when the GPU is full.
  void* allocate(std::size_t bytes);
  void free(void* block);
  std::size_t used() const { return used_; }

  /// Whether the address belongs to a GPU, allocated or not.
  bool owns(const void* address) const;
  /// Whether the range is inside one live block.
  bool holds(const void* address, std::size_t bytes) const;
  void require_range(const void* address, std::size_t bytes, std::string_view what) const;

  /// Only simulated GPU work runs between the two. Closing checks the guard zones.
  void open();
  void close();

 private:
  void protect(int access);
  std::size_t find_gap(std::size_t span) const;

  std::byte* base_;
  std::map<std::size_t, std::size_t> blocks_;  ///< offset to size
  std::size_t used_ = 0;
  std::size_t high_water_ = 0;
  bool open_ = false;
};

}  // namespace cairnn::sim
