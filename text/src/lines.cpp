#include "cairnn/text/lines.h"

#include "cairnn/text/text_reader.h"
#include "cairnn/text/unicode.h"
#include "cairnn/text/vocabulary.h"

namespace cairnn::text {
namespace {

constexpr std::string_view kBlanks = " \t";

}  // namespace

std::vector<std::string> read_lines(const std::filesystem::path& path,
                                    const std::string& encoding) {
  TextReader reader(path, {.encoding = encoding});
  const bool is_raw = unit_of(encoding) == Unit::byte;
  const auto bytes_of = [&](std::u32string_view text) {
    return is_raw ? std::string(text.begin(), text.end()) : to_utf8(text);
  };
  std::vector<std::string> lines(1);
  for (std::u32string_view piece = reader.next(); !piece.empty(); piece = reader.next()) {
    for (std::size_t end = 0; (end = piece.find(U'\n')) != piece.npos;
         piece.remove_prefix(end + 1)) {
      lines.back() += bytes_of(piece.substr(0, end));
      lines.emplace_back();
    }
    lines.back() += bytes_of(piece);
  }
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(kBlanks);
  return first == text.npos ? std::string_view()
                            : text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

std::vector<std::string> split(std::string_view line, char separator) {
  const std::string_view separators = separator == ' ' ? kBlanks : std::string_view(&separator, 1);
  std::vector<std::string> parts;
  for (std::size_t begin = 0, end = 0; end != line.npos; begin = end + 1) {
    end = line.find_first_of(separators, begin);
    const std::string_view part = trimmed(line.substr(begin, end - begin));
    if (separator != ' ' || !part.empty()) parts.emplace_back(part);
  }
  return parts;
}

}  // namespace cairnn::text
