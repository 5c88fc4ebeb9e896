#include "text/sniff.h"

#include <fmt/core.h>

#include <array>

namespace cairnn::text {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view magic;
  std::string_view what;
  std::string_view advice;
};

constexpr std::string_view kSaveAsText = "save it as plain text";
constexpr std::string_view kRawBytes = "--encoding bytes models any file's raw bytes";

constexpr Signature kSignatures[] = {
    {0, "\x1F\x8B\x08", "a gzip file", "unpack it, or pipe it: --data_file <(zcat FILE)"},
    {4, "1AY&SY", "a bzip2 file", "unpack it, or pipe it: --data_file <(bzcat FILE)"},
    {0, "\xFD\x37zXZ", "an xz file", "unpack it, or pipe it: --data_file <(xzcat FILE)"},
    {0, "\x28\xB5\x2F\xFD", "a zstd file", "unpack it, or pipe it: --data_file <(zstdcat FILE)"},
    {0, "PK\x03\x04", "a zip file (as .docx, .xlsx and .epub are)",
     "unpack it, or save it as plain text"},
    {0, "7z\xBC\xAF", "a 7-Zip archive", "unpack it"},
    {0, "Rar!\x1A\x07", "a RAR archive", "unpack it"},
    {257, "ustar\0"sv, "a tar archive", "pipe its files: --data_file <(tar xOf FILE)"},
    {257, "ustar  \0"sv, "a tar archive", "pipe its files: --data_file <(tar xOf FILE)"},
    {0, "%PDF-", "a PDF file", "extract its text, for example with pdftotext"},
    {0, "\xD0\xCF\x11\xE0", "an Office document", kSaveAsText},
    {0, "{\\rtf1", "an RTF document", "save it as plain text, or use --encoding bytes"},
    {0, "PAR1\x15", "a Parquet file", kSaveAsText},
    {0, "\x89PNG\r\n", "a PNG image", kRawBytes},
    {0, "\xFF\xD8\xFF", "a JPEG image", kRawBytes},
    {0, "\177ELF", "a program", kRawBytes},
    {0, "version https://git-lfs.github.com/spec/", "a Git LFS pointer",
     "fetch the file with \"git lfs pull\""},
};

}  // namespace

std::optional<ByteOrderMark> find_byte_order_mark(std::string_view head) {
  // UTF-32LE comes before UTF-16LE, whose mark it begins with.
  constexpr ByteOrderMark kMarks[] = {{"\xEF\xBB\xBF", "utf-8"},
                                      {"\xFF\xFE\0\0"sv, "utf-32-le"},
                                      {"\0\0\xFE\xFF"sv, "utf-32-be"},
                                      {"\xFF\xFE", "utf-16-le"},
                                      {"\xFE\xFF", "utf-16-be"}};
  for (const ByteOrderMark& mark : kMarks) {
    if (head.starts_with(mark.bytes)) return mark;
  }
  return std::nullopt;
}

std::optional<std::string> why_not_text(std::string_view head) {
  for (const Signature& signature : kSignatures) {
    if (head.size() >= signature.offset &&
        head.substr(signature.offset).starts_with(signature.magic)) {
      return fmt::format("is {}, not plain text; {}", signature.what, signature.advice);
    }
  }
  return std::nullopt;
}

std::optional<std::string> why_not_narrow_text(std::string_view head) {
  std::array<std::size_t, 4> zeros{};
  for (std::size_t i = 0; i < head.size(); ++i) zeros[i % 4] += head[i] == 0 ? 1 : 0;
  const std::size_t even = zeros[0] + zeros[2];
  const std::size_t odd = zeros[1] + zeros[3];
  // A few zero bytes are characters like any other, such as separators between documents.
  if ((even + odd) * 20 <= head.size()) return std::nullopt;

  const auto full = [&](int lane) { return zeros[lane] >= head.size() / 4; };
  std::string_view guess;
  if (odd > 8 * even) {
    guess = "utf-16-le";
  } else if (even > 8 * odd) {
    guess = "utf-16-be";
  } else if (full(0) != full(3)) {
    guess = full(3) ? "utf-32-le" : "utf-32-be";
  } else {
    return fmt::format("is full of zero bytes, so it is not text; {}", kRawBytes);
  }
  return fmt::format(
      "has zero bytes where {0} text has them, but no byte-order mark; try --encoding {0}", guess);
}

}  // namespace cairnn::text
