#pragma once

#include <functional>
#include <span>
#include <string>

#include "foreign/arrays/element_type.h"
#include "foreign/arrays/strided.h"

namespace cairnn::ckpt {

/// What has to be in memory whole, since it is read out of order and cannot be sought in.
inline constexpr std::uint64_t kMaxHeldBytes = 1 << 30;

/// How the bytes of a record make a tensor or a NumPy array.
struct StoredArray {
  ElementType type;
  StridedView view;
  bool negated = false;  ///< PyTorch applies this and the next lazily
  bool conjugated = false;

  std::uint64_t bytes() const { return checked_bytes(view.element_bytes, view.shape); }
  /// Turns whole elements as they are stored into what the array means by them.
  void normalize(std::span<std::byte> elements) const;
};

/// Elements with no gaps, in row-major order or else in Fortran's.
StoredArray contiguous_array(ElementType type, Shape shape, bool fortran = false);

/// Bytes that are not numbers, as an array with one element.
StoredArray opaque_array(std::uint64_t bytes);

/// A member of an archive, or a stretch of a file. Each function throws Malformed.
struct StoredRecord {
  static StoredRecord of(const Bytes& bytes);

  /// Reads it all, unless that has been done or there is no checksum.
  void check();
  /// Streams the array that starts at `first_byte` in row-major order, and checks the record.
  void read(const StoredArray& array, const Sink& sink, std::uint64_t first_byte = 0);
  /// Gives `sink` all from `first_byte` on.
  void stream(const Sink& sink, std::uint64_t first_byte = 0);

  std::string name;  ///< for messages
  std::uint64_t size = 0;
  std::function<Bytes()> open;
  std::uint32_t unchecked_crc = 0;  ///< 0 once checked, or if PyTorch was told to write none
  bool seeks_slowly = false;
};

/// All of `bytes`. Throws Unsupported if they are over kMaxHeldBytes.
std::string read_whole(const Bytes& bytes);

}  // namespace cairnn::ckpt
