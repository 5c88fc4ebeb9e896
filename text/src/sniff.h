#pragma once

#include <optional>
#include <string>
#include <string_view>

// What the first bytes of a file say about it.

namespace cairnn::text {

struct ByteOrderMark {
  std::string_view bytes;
  std::string_view encoding;
};

std::optional<ByteOrderMark> find_byte_order_mark(std::string_view head);

/// If the file is compressed, a document or the like: what it is and what to do, as the rest of a
/// sentence that begins with the file's name.
std::optional<std::string> why_not_text(std::string_view head);

/// The same for a file that is full of zero bytes, which only UTF-16 and UTF-32 text may be.
std::optional<std::string> why_not_narrow_text(std::string_view head);

}  // namespace cairnn::text
