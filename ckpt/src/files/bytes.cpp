#include "files/bytes.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/names.h"
#include "format/source.h"

namespace cairnn::ckpt {

void require_at_most(std::uint64_t count, std::uint64_t limit, const char* what) {
  if (count > limit) {
    throw Unsupported(
        fmt::format("is over the limit of {} {}; save less in one file, or only its tensors "
                    "(docs/file-limits.md has the limits)",
                    limit, what));
  }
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
  if (is_utf8(name)) return std::string(name);
  std::string valid;
  while (!name.empty()) {
    const auto lead = static_cast<unsigned char>(name[0]);
    const std::string_view character = name.substr(0, std::max(std::countl_one(lead), 1));
    const bool is_whole = lead < 0x80 || is_utf8(character);
    valid += is_whole ? std::string(character) : fmt::format("\\x{:02x}", lead);
    name.remove_prefix(is_whole ? character.size() : 1);
  }
  return valid;
}

std::string hex_of(std::string_view bytes) {
  std::string digits;
  for (const char byte : bytes) digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return digits;
}

void negate_integer(std::span<std::byte> number) {
  bool carry = true;
  for (std::byte& byte : number) {
    byte = static_cast<std::byte>(std::to_integer<unsigned>(~byte) + (carry ? 1U : 0U));
    carry = carry && byte == std::byte{0};
  }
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
