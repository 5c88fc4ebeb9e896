#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "cairnn/text/decoder.h"

namespace cairnn::text {

/// How a file's bytes become characters.
struct TextFormat {
  /// See find_encoding. A byte-order mark outranks every encoding but "bytes", and is dropped.
  std::string encoding = "utf-8";
  /// Otherwise CRLF and CR become LF.
  bool keep_newlines = false;
};

/// Decodes a file or pipe ("-" is stdin) in one pass and constant memory. Bad input throws
/// InputError, with a message that names the file, the place, the cause and the way out.
class TextReader {
 public:
  TextReader(const std::filesystem::path& path, const TextFormat& format);

  /// The next characters, valid until the next call; none at the end. Text that comes before an
  /// invalid byte is returned before that byte is refused.
  std::u32string_view next();

  /// The line, counted from 1, on which the latest result of next() begins.
  std::int64_t first_line() const { return first_line_; }
  /// For messages.
  const std::string& name() const { return name_; }

 private:
  void fill();
  void convert_line_ends();
  [[noreturn]] void refuse_bytes() const;

  std::string name_;
  const Encoding* encoding_;
  bool keep_newlines_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::unique_ptr<Decoder> decoder_;
  bool has_mark_ = false;

  std::string bytes_;        // read but not yet decoded
  std::int64_t offset_ = 0;  // of bytes_ in the file
  bool at_end_ = false;

  std::u32string text_;
  bool after_return_ = false;
  bool seen_non_ascii_ = false;
  std::int64_t first_line_ = 1;
  std::int64_t line_ = 1;
};

/// The whole of a small file, such as a JSON document, as UTF-8.
std::string read_small_text(const std::filesystem::path& path, const TextFormat& format = {});

}  // namespace cairnn::text
