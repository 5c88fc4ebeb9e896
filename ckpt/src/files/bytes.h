#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "files/io.h"

namespace cairnn::ckpt {

/// What a parser throws, since it does not know its file's name. See naming_file.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class EndsEarly : public Malformed {
 public:
  EndsEarly() : Malformed("it ends before its contents do") {}
};

/// The same for a file that may be whole, but is over a limit or of a kind that is not read. The
/// message goes on from the file's name: what it is, and the way out.
class Unsupported : public InputError {
 public:
  using InputError::InputError;
};

inline void require(bool condition, const char* problem) {
  if (!condition) throw Malformed(problem);
}

/// Throws Unsupported, naming the limit, if `count` is over it.
void require_at_most(std::uint64_t count, std::uint64_t limit, const char* what);

[[noreturn]] void throw_damaged(const Path& file, std::string_view problem);

/// Runs `parse`, and turns Malformed into a DamagedError, and Unsupported into an InputError, that
/// names `file`.
template <typename Parse>
auto naming_file(const Path& file, const Parse& parse) {
  try {
    return parse();
  } catch (const Malformed& error) {
    throw_damaged(file, error.what());
  } catch (const Unsupported& error) {
    throw InputError(file.string() + " " + error.what());
  }
}

/// Throws Malformed for a negative extent or an overflow, and Unsupported for too many axes.
std::uint64_t checked_bytes(std::uint64_t element_bytes, const Shape& shape);

/// A name from a file, with what is not UTF-8 written as \xNN.
std::string valid_utf8(std::string_view name);

/// Two digits for each byte.
std::string hex_of(std::string_view bytes);

/// In place, for a little-endian number of any width.
void negate_integer(std::span<std::byte> number);

/// Random access to some bytes, wherever they are. Going past the end is Malformed.
class Bytes {
 public:
  using Read = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;

  Bytes() = default;
  Bytes(std::uint64_t size, Read read) : size_(size), read_(std::move(read)) {}
  explicit Bytes(std::string contents);
  explicit Bytes(const std::shared_ptr<InputFile>& file);

  std::uint64_t size() const { return size_; }
  Bytes part(std::uint64_t offset, std::uint64_t count) const;
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  std::string text(std::uint64_t offset, std::uint64_t count) const;
  /// In pieces of 1 MiB, but for the last.
  void stream(const Sink& sink) const;

 private:
  void check(std::uint64_t offset, std::uint64_t count) const;

  std::uint64_t size_ = 0;
  Read read_;
};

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
