#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/parsing.h"

namespace cairnn::ckpt {

/// Random access to some bytes, wherever they are. Going past the end is Malformed.
class Bytes {
 public:
  using Read = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;

  /// Small enough to stay in the second-level cache between a read, its checksum and its copy.
  static constexpr std::uint64_t kPieceBytes = 256 << 10;

  Bytes() = default;
  Bytes(std::uint64_t size, Read read) : size_(size), read_(std::move(read)) {}
  explicit Bytes(std::string contents);

  std::uint64_t size() const { return size_; }
  Bytes part(std::uint64_t offset, std::uint64_t count) const;
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Checks the range before it allocates.
  std::string text(std::uint64_t offset, std::uint64_t count) const;
  std::string text() const { return text(0, size_); }
  /// The first `count` bytes, or all if there are fewer.
  std::string head(std::uint64_t count) const { return text(0, std::min(count, size_)); }
  /// An unsigned little-endian number of up to eight bytes.
  std::uint64_t little(std::uint64_t offset, int width) const;
  /// In pieces of kPieceBytes, but for the last.
  void stream(const Sink& sink) const;

 private:
  void check(std::uint64_t offset, std::uint64_t count) const;

  std::uint64_t size_ = 0;
  Read read_;
};

inline void discard(std::span<const std::byte> /*piece*/) {}

/// A sink that gathers the pieces at the end of `bytes`.
inline Sink appending_to(std::vector<std::byte>& bytes) {
  return [&bytes](auto piece) { bytes.insert(bytes.end(), piece.begin(), piece.end()); };
}

/// Reads Bytes from front to back, through a buffer.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : bytes_(std::move(bytes)) {}

  std::uint64_t position() const { return position_; }
  bool at_end() const { return position_ == bytes_.size(); }

  std::uint8_t byte();
  /// An unsigned little-endian number of up to eight bytes.
  std::uint64_t little(int width);
  std::uint64_t varint();
  std::string text(std::uint64_t count);
  /// Passes over bytes without reading them, and returns them.
  Bytes take(std::uint64_t count);

 private:
  std::string_view buffered();

  Bytes bytes_;
  std::uint64_t position_ = 0;
  std::uint64_t buffer_start_ = 0;
  std::string buffer_;
};

}  // namespace cairnn::ckpt
