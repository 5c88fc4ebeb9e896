#include "sniff.h"

#include <array>

#include "cairnn/ckpt/file_signatures.h"
#include "cairnn/core/phrase.h"

namespace cairnn::text {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kRawBytes = "`encoding` bytes models any file's raw bytes";

/// Empty for the files of models: text may start as one does, and its zero bytes give it away.
std::string_view corpus_advice(ckpt::FileKind kind) {
  using enum ckpt::FileKind;
  // clang-format off
  switch (kind) {
    case gzip: return "unpack it, or pipe it: `data_file` <(zcat FILE)";
    case bzip2: return "unpack it, or pipe it: `data_file` <(bzcat FILE)";
    case xz: return "unpack it, or pipe it: `data_file` <(xzcat FILE)";
    case zstd: return "unpack it, or pipe it: `data_file` <(zstdcat FILE)";
    case zip: return "unpack it, or save it as plain text";
    case archive: return "unpack it";
    case tar: return "pipe its files: `data_file` <(tar xOf FILE)";
    case pdf: return "extract its text, for example with pdftotext";
    case office: case parquet: return "save it as plain text";
    case rtf: return "save it as plain text, or use `encoding` bytes";
    case image: case program: return kRawBytes;
    case lfs_pointer: return "fetch the file with \"git lfs pull\"";
    case hdf5: case gguf: case lua_torch: break;
  }
  // clang-format on
  return {};
}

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
  const ckpt::FileSignature* signature = ckpt::find_signature(head);
  if (signature == nullptr || corpus_advice(signature->kind).empty()) return std::nullopt;
  return fmt::format("is {}, not plain text; {}", signature->name,
                     spelled(corpus_advice(signature->kind)));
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
    return fmt::format("is full of zero bytes, so it is not text; {}", spelled(kRawBytes));
  }
  return phrase(
      "has zero bytes where {0} text has them, but no byte-order mark; try `encoding` {0}", guess);
}

}  // namespace cairnn::text
