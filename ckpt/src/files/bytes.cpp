#include "files/bytes.h"

#include <algorithm>
#include <cstring>
#include <memory>

namespace cairnn::ckpt {

Bytes::Bytes(std::string contents) : size_(contents.size()) {
  read_ = [held = std::make_shared<std::string>(std::move(contents))](std::uint64_t offset,
                                                                      std::span<std::byte> out) {
    std::memcpy(out.data(), held->data() + offset, out.size());
  };
}

void Bytes::check(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size_ || count > size_ - offset) throw EndsEarly();
}

Bytes Bytes::part(std::uint64_t offset, std::uint64_t count) const {
  check(offset, count);
  return {count, [whole = read_, offset](std::uint64_t at, std::span<std::byte> out) {
            whole(offset + at, out);
          }};
}

void Bytes::read(std::uint64_t offset, std::span<std::byte> out) const {
  check(offset, out.size());
  if (!out.empty()) read_(offset, out);
}

std::string Bytes::text(std::uint64_t offset, std::uint64_t count) const {
  check(offset, count);
  std::string contents(count, '\0');
  read(offset, std::as_writable_bytes(std::span(contents)));
  return contents;
}

std::uint64_t Bytes::little(std::uint64_t offset, int width) const {
  return Cursor(part(offset, width)).little(width);
}

void Bytes::stream(const Sink& sink) const {
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(std::min(size_, kPieceBytes));
  for (std::uint64_t at = 0; at < size_; at += kPieceBytes) {
    const std::span piece(buffer.get(), std::min(size_ - at, kPieceBytes));
    read_(at, piece);
    sink(piece);
  }
}

std::string_view Cursor::buffered() {
  if (position_ - buffer_start_ >= buffer_.size()) {
    if (at_end()) throw EndsEarly();
    buffer_ = bytes_.text(position_, std::min<std::uint64_t>(bytes_.size() - position_, 1 << 14));
    buffer_start_ = position_;
  }
  return std::string_view(buffer_).substr(position_ - buffer_start_);
}

std::uint8_t Cursor::byte() {
  const char value = buffered().front();
  ++position_;
  return static_cast<std::uint8_t>(value);
}

std::uint64_t Cursor::little(int width) {
  std::uint64_t value = 0;
  for (int i = 0; i < width; ++i) value |= std::uint64_t{byte()} << (8 * i);
  return value;
}

std::uint64_t Cursor::varint() {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const std::uint64_t next = byte();
    value |= (next & 0x7F) << shift;
    if (next < 0x80) return value;
  }
  throw Malformed("a number has no end");
}

std::string Cursor::text(std::uint64_t count) {
  if (count > bytes_.size() - position_) throw EndsEarly();
  std::string contents;
  while (contents.size() < count) {
    const std::string_view piece = buffered().substr(0, count - contents.size());
    contents += piece;
    position_ += piece.size();
  }
  return contents;
}

Bytes Cursor::take(std::uint64_t count) {
  Bytes taken = bytes_.part(position_, count);
  position_ += count;
  return taken;
}

}  // namespace cairnn::ckpt
