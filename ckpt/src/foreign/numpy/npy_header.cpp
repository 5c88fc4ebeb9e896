// The header of a ".npy" file is a Python literal, such as
// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }

#include "foreign/numpy/npy_header.h"

#include <fmt/core.h>

#include <charconv>
#include <map>
#include <utility>
#include <vector>

#include "format/source.h"

namespace cairnn::ckpt {
namespace {

constexpr const char* kBadNpyHeader = "its NumPy header is malformed";

std::string_view without_spaces(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

/// What is between a literal's first and last characters, which must be one of these `pairs`.
std::string_view inside(std::string_view literal, std::string_view pairs) {
  for (std::size_t i = 0; i < pairs.size() && literal.size() >= 2; i += 2) {
    if (literal.front() == pairs[i] && literal.back() == pairs[i + 1]) {
      return literal.substr(1, literal.size() - 2);
    }
  }
  throw Malformed(kBadNpyHeader);
}

/// Splits at each comma and colon that is outside quotes and brackets. The last may end the text.
std::vector<std::string_view> split_literals(std::string_view text) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  int depth = 0;
  char quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote != 0) {
      if (c == '\\') ++i;
      if (c == quote) quote = 0;
    } else if (c == '\'' || c == '"') {
      quote = c;
    } else if (c == '(' || c == '[' || c == '{') {
      ++depth;
    } else if (c == ')' || c == ']' || c == '}') {
      --depth;
    } else if (depth == 0 && (c == ',' || c == ':')) {
      parts.push_back(without_spaces(text.substr(start, i - start)));
      start = i + 1;
    }
  }
  require(depth == 0 && quote == 0, kBadNpyHeader);
  if (const auto last = without_spaces(text.substr(start)); !last.empty()) parts.push_back(last);
  return parts;
}

Shape parse_npy_shape(std::string_view tuple) {
  Shape shape;
  for (std::string_view digits : split_literals(inside(tuple, "()"))) {
    if (digits.ends_with('L')) digits.remove_suffix(1);  // Python 2's long
    const char* end = digits.data() + digits.size();
    const std::from_chars_result parsed = std::from_chars(digits.data(), end, shape.emplace_back());
    require(parsed.ec == std::errc{} && parsed.ptr == end, kBadNpyHeader);
  }
  return shape;
}

StoredArray parse_npy_description(std::string_view header) {
  constexpr std::string_view kQuotes = "''\"\"";
  const std::vector<std::string_view> parts = split_literals(inside(without_spaces(header), "{}"));
  require(parts.size() == 6, kBadNpyHeader);
  std::map<std::string_view, std::string_view> fields;
  for (std::size_t i = 0; i < parts.size(); i += 2)
    fields[inside(parts[i], kQuotes)] = parts[i + 1];
  const std::string_view order = fields["fortran_order"];
  require(order == "True" || order == "False", kBadNpyHeader);
  ElementType type = fields["descr"].starts_with('[')
                         ? ElementType{"records"}
                         : numpy_element_type(inside(fields["descr"], kQuotes));
  return contiguous_array(std::move(type), parse_npy_shape(fields["shape"]), order == "True");
}

}  // namespace

NpyHeader parse_npy_header(const Bytes& file) {
  // Small reads in order, since going back in a compressed member starts it again.
  const std::string start = file.text(0, 8);
  require(start.starts_with("\x93NUMPY"), "it has an array that does not start as NumPy's do");
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) {
    throw Unsupported(fmt::format(
        "has version {} of NumPy's format, and versions 1 to 3 are read; save it as safetensors",
        version));
  }
  const std::uint64_t width = version == 1 ? 2 : 4;
  const Bytes header =
      file.part(8 + width, Cursor(file.part(8, width)).little(static_cast<int>(width)));
  require_at_most(header.size(), kMaxNpyHeaderBytes, "bytes in an array's header");
  return {parse_npy_description(header.text(0, header.size())), 8 + width + header.size()};
}

}  // namespace cairnn::ckpt
