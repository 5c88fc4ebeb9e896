// An array as another program stored it: its type, where its elements lie, and the record of them.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "files/bytes.h"

namespace cairnn::ckpt {

/// A type of PyTorch's or NumPy's.
struct ElementType {
  std::string name;  ///< as its library calls it
  DType dtype = DType::opaque;
  std::uint64_t bytes = 0;  ///< 0 if it is not known
  bool is_complex = false;
  bool big_endian = false;
};

/// By a name such as "float32".
ElementType torch_element_type(std::string_view name);
/// By a name such as "FloatStorage".
ElementType storage_element_type(std::string_view name);
/// By a code such as "<f4" or "U8".
ElementType numpy_element_type(std::string_view code);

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

/// For what is read out of order and cannot be sought in. Throws Unsupported if it is over 1 GiB.
std::string read_whole(const Bytes& bytes);

}  // namespace cairnn::ckpt
