#include "cairnn/text/text_reader.h"

#include <cerrno>
#include <system_error>

#include "cairnn/core/phrase.h"
#include "cairnn/text/unicode.h"
#include "sniff.h"

namespace cairnn::text {
namespace {

constexpr std::size_t kReadBytes = std::size_t{1} << 16;

std::unique_ptr<std::FILE, int (*)(std::FILE*)> open_text(const std::filesystem::path& path) {
  if (path == "-") return {stdin, [](std::FILE*) { return 0; }};
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    throw InputError(fmt::format("{} is a folder, not a file; name one file", path.string()));
  }
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) {
    const int cause = errno;
    throw InputError(fmt::format("cannot open {}: {}; check the {}", path.string(),
                                 std::generic_category().message(cause),
                                 cause == EACCES ? "permissions" : "path"));
  }
  return {file, [](std::FILE* open) { return std::fclose(open); }};
}

}  // namespace

TextReader::TextReader(const std::filesystem::path& path, const TextFormat& format)
    : name_(path == "-" ? "standard input" : path.string()),
      encoding_(&find_encoding(format.encoding)),
      keep_newlines_(format.keep_newlines),
      file_(open_text(path)) {
  fill();
  if (encoding_->kind != Encoding::Kind::bytes) {
    std::optional<std::string> problem = why_not_text(bytes_);
    if (const std::optional<ByteOrderMark> mark = find_byte_order_mark(bytes_)) {
      encoding_ = &find_encoding(mark->encoding);
      has_mark_ = true;
      bytes_.erase(0, mark->bytes.size());
      offset_ = static_cast<std::int64_t>(mark->bytes.size());
    }
    const bool wide =
        encoding_->name.starts_with("utf-16") || encoding_->name.starts_with("utf-32");
    if (!problem && !wide) problem = why_not_narrow_text(bytes_);
    if (problem) throw InputError(fmt::format("{} {}", name_, *problem));
  }
  decoder_ = std::make_unique<Decoder>(*encoding_);
}

void TextReader::fill() {
  const std::size_t kept = bytes_.size();
  bytes_.resize(kReadBytes);
  std::size_t size = kept;
  while (size < kReadBytes && !at_end_) {
    size += std::fread(bytes_.data() + size, 1, kReadBytes - size, file_.get());
    at_end_ = std::feof(file_.get()) != 0;
    if (std::ferror(file_.get()) == 0) continue;
    if (errno != EINTR) {
      throw Error(fmt::format("cannot read {}: {}", name_, std::generic_category().message(errno)));
    }
    std::clearerr(file_.get());
  }
  bytes_.resize(size);
}

std::u32string_view TextReader::next() {
  first_line_ = line_;
  text_.clear();
  while (text_.empty()) {
    fill();
    if (bytes_.empty()) break;
    std::string_view rest = bytes_;
    text_ = decoder_->take(rest);
    // The buffer is full or the file has ended, so no further byte could complete the sequence.
    const std::size_t used = bytes_.size() - rest.size();
    if (used == 0) refuse_bytes();
    bytes_.erase(0, used);
    offset_ += static_cast<std::int64_t>(used);
    convert_line_ends();
  }
  return text_;
}

void TextReader::convert_line_ends() {
  char32_t* out = text_.data();
  char32_t all_bits = 0;
  bool after_return = after_return_;
  for (char32_t c : text_) {
    all_bits |= c;
    const bool ends_pair = after_return && c == '\n';
    after_return = c == '\r';
    if (after_return || c == '\n') {
      if (!ends_pair) ++line_;
      if (!keep_newlines_ && ends_pair) continue;
      if (!keep_newlines_) c = '\n';
    }
    *out++ = c;
  }
  text_.resize(out - text_.data());
  after_return_ = after_return;
  seen_non_ascii_ = seen_non_ascii_ || all_bits >= 0x80;
}

void TextReader::refuse_bytes() const {
  constexpr std::size_t kLongestSequence = 4;
  const bool utf8 = encoding_->kind == Encoding::Kind::utf8;
  const bool cut_short =
      at_end_ && bytes_.size() < kLongestSequence && encoding_->kind != Encoding::Kind::single_byte;
  std::string_view advice = "name the file's true encoding with `encoding`, or use bytes";
  if (cut_short && (has_mark_ || seen_non_ascii_)) {
    advice = "the file seems to be cut off inside a character; remove its last bytes";
  } else if (has_mark_) {
    advice = "its byte-order mark declares that encoding, so repair the file at that place";
  } else if (utf8 && seen_non_ascii_) {
    advice =
        "earlier text is valid UTF-8, so the file may mix encodings: repair it at that place, or "
        "try `encoding` cp1252";
  } else if (utf8) {
    advice =
        "for Western text from Windows try `encoding` cp1252; others are latin-1, mac_roman, "
        "cp1251, gbk and shift_jis";
  }
  throw InputError(fmt::format("{}, line {}, byte offset {}: 0x{:02x} is not valid {}; {}", name_,
                               line_, offset_, static_cast<std::uint8_t>(bytes_[0]),
                               encoding_->name, spelled(advice)));
}

std::string read_small_text(const std::filesystem::path& path, const TextFormat& format) {
  constexpr std::size_t kLimitMiB = 64;
  TextReader reader(path, format);
  std::string utf8;
  for (std::u32string_view piece = reader.next(); !piece.empty(); piece = reader.next()) {
    utf8 += to_utf8(piece);
    if (utf8.size() > kLimitMiB << 20) {
      throw InputError(fmt::format("{} is over {} MiB; check that it is the right file",
                                   reader.name(), kLimitMiB));
    }
  }
  return utf8;
}

}  // namespace cairnn::text
