#include "foreign/arrays/stored_array.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/numbers.h"
#include "base/text.h"
#include "files/io.h"

namespace cairnn::ckpt {

void StoredArray::normalize(std::span<std::byte> elements) const {
  const std::size_t width = type.is_complex ? type.bytes / 2 : type.bytes;
  const bool has_sign_bit = type.name.find("int") == std::string::npos;
  for (std::size_t i = 0; i < elements.size() / width; ++i) {
    const std::span<std::byte> number = elements.subspan(i * width, width);
    if (type.big_endian) std::ranges::reverse(number);
    const bool imaginary = type.is_complex && i % 2 == 1;
    if (negated == (imaginary && conjugated)) continue;
    if (has_sign_bit) {
      number.back() ^= std::byte{0x80};
    } else {
      negate_integer(number);
    }
  }
}

StoredArray contiguous_array(ElementType type, Shape shape, bool fortran) {
  const std::uint64_t element_bytes = type.bytes;
  checked_bytes(std::max<std::uint64_t>(element_bytes, 1), shape);
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = fortran ? i : shape.size() - 1 - i;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return {std::move(type), {element_bytes, 0, std::move(shape), std::move(strides)}};
}

StoredArray opaque_array(std::uint64_t bytes) { return contiguous_array({.bytes = bytes}, {}); }

StoredRecord StoredRecord::of(const Bytes& bytes) {
  return {.size = bytes.size(), .open = [bytes] { return bytes; }};
}

void StoredRecord::check() {
  if (unchecked_crc != 0) stream(discard);
}

void StoredRecord::stream(const Sink& sink, std::uint64_t first_byte) {
  const Bytes stored = open();
  std::uint32_t crc = 0;
  const auto add = [&](std::span<const std::byte> piece) {
    if (unchecked_crc != 0) crc = crc32_of(piece, crc);
  };
  stored.part(0, first_byte).stream(add);
  stored.part(first_byte, size - first_byte).stream([&](std::span<const std::byte> piece) {
    add(piece);
    sink(piece);
  });
  if (crc != unchecked_crc) {
    throw Malformed(fmt::format("its entry '{}' fails its checksum", valid_utf8(name)));
  }
  unchecked_crc = 0;
}

void StoredRecord::read(const StoredArray& array, const Sink& sink, std::uint64_t first_byte) {
  const Sink normalizing = [&](std::span<const std::byte> stored) {
    std::vector<std::byte> elements(stored.begin(), stored.end());
    array.normalize(elements);
    sink(elements);
  };
  const Sink& out = array.type.big_endian || array.negated || array.conjugated ? normalizing : sink;
  const std::uint64_t available = size - first_byte;
  array.view.check(available);
  const bool dense = array.view.is_dense();
  if (dense && array.bytes() == available) return stream(out, first_byte);
  const Bytes data = open().part(first_byte, available);
  const Bytes seekable = seeks_slowly && !dense ? Bytes(read_whole(data)) : data;
  check();
  stream_view(seekable, array.view, out);
}

std::string read_whole(const Bytes& bytes) {
  constexpr std::uint64_t kMaxHeldBytes = 1 << 30;
  require_at_most(bytes.size(), kMaxHeldBytes, "bytes in data that cannot be streamed");
  return bytes.text();
}

}  // namespace cairnn::ckpt
