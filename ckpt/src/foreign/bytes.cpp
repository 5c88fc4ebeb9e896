#include "foreign/bytes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "source.h"

namespace cairnn::ckpt {
namespace {

constexpr const char* kEndsEarly = "it ends before its contents do";

/// The length of the well-formed character that `text` starts with, or 0.
std::size_t utf8_character_bytes(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  std::uint32_t point = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    point = point << 6 | (next & 0x3F);
  }
  constexpr std::uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xD800 && point < 0xE000;
  return point >= kLeast[length] && point <= 0x10FFFF && !surrogate ? length : 0;
}

}  // namespace

void require_at_most(std::uint64_t count, std::uint64_t limit, const char* what) {
  if (count > limit) throw Malformed(fmt::format("it is over the limit of {} {}", limit, what));
}

void throw_damaged(const Path& file, std::string_view problem) {
  throw DamagedError(
      fmt::format("{} cannot be read: {}; copy or download it again, or use another "
                  "checkpoint",
                  file.string(), problem));
}

std::uint64_t checked_bytes(std::uint64_t element_bytes, const Shape& shape) {
  require_at_most(shape.size(), kMaxRank, "axes in a tensor");
  constexpr std::uint64_t kMaxBytes = std::uint64_t{1} << 56;
  std::uint64_t bytes = element_bytes;
  for (const std::int64_t extent : shape) {
    require(extent >= 0, "a tensor has a negative extent");
    const auto factor = std::max<std::uint64_t>(extent, 1);
    require(bytes <= kMaxBytes / factor, "a tensor's shape is absurdly large");
    bytes *= factor;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

std::string valid_utf8(std::string_view name) {
  std::string valid;
  while (!name.empty()) {
    const std::size_t length = utf8_character_bytes(name);
    if (length > 0) {
      valid += name.substr(0, length);
    } else {
      valid += fmt::format("\\x{:02x}", static_cast<unsigned char>(name[0]));
    }
    name.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return valid;
}

Bytes::Bytes(std::string contents) : size_(contents.size()) {
  read_ = [held = std::make_shared<std::string>(std::move(contents))](std::uint64_t offset,
                                                                      std::span<std::byte> out) {
    std::memcpy(out.data(), held->data() + offset, out.size());
  };
}

Bytes::Bytes(const std::shared_ptr<InputFile>& file)
    : Bytes(file->size(),
            [file](std::uint64_t offset, std::span<std::byte> out) { file->read(offset, out); }) {}

void Bytes::check(std::uint64_t offset, std::uint64_t count) const {
  require(offset <= size_ && count <= size_ - offset, kEndsEarly);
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

void Bytes::stream(const Sink& sink) const {
  std::vector<std::byte> buffer(std::min<std::uint64_t>(size_, 1 << 20));
  for (std::uint64_t at = 0; at < size_; at += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), size_ - at));
    read_(at, piece);
    sink(piece);
  }
}

std::string_view Cursor::buffered() {
  if (position_ - buffer_start_ >= buffer_.size()) {
    require(!at_end(), kEndsEarly);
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
  require(count <= bytes_.size() - position_, kEndsEarly);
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
