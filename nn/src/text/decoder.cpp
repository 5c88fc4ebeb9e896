#include "text/decoder.h"

#include <fmt/core.h>
#include <iconv.h>

#include <array>
#include <bit>
#include <cstdint>
#include <unordered_map>

#include "cairnn/core/error.h"
#include "text/unicode.h"

namespace cairnn::text {
namespace {

class Utf8Decoder : public Decoder {
 public:
  void decode(std::string_view& bytes, std::u32string& text) override {
    const std::size_t start = text.size();
    text.resize(start + bytes.size());
    char32_t* out = text.data() + start;
    while (true) {
      std::size_t ascii = 0;
      for (; ascii < bytes.size() && static_cast<std::uint8_t>(bytes[ascii]) < 0x80; ++ascii) {
        *out++ = static_cast<std::uint8_t>(bytes[ascii]);
      }
      bytes.remove_prefix(ascii);
      const std::optional<char32_t> c = take_utf8(bytes);
      if (!c) break;
      *out++ = *c;
    }
    text.resize(out - text.data());
  }
};

class Iconv {
 public:
  explicit Iconv(const Encoding& encoding)
      : handle_(iconv_open(std::endian::native == std::endian::little ? "UTF-32LE" : "UTF-32BE",
                           encoding.iconv_name)) {
    if (handle_ == reinterpret_cast<iconv_t>(-1)) {
      throw Error(fmt::format("this system's iconv cannot read {}; convert the file to UTF-8",
                              encoding.name));
    }
  }
  ~Iconv() { iconv_close(handle_); }
  Iconv(const Iconv&) = delete;
  Iconv& operator=(const Iconv&) = delete;

  /// With `flush`, it also emits a character that iconv holds back to combine with the next.
  void convert(std::string_view& bytes, std::u32string& text, bool flush) {
    // No encoding makes more characters than bytes, but for a few that were held back.
    constexpr std::size_t kHeldBack = 8;
    const std::size_t start = text.size();
    text.resize(start + bytes.size() + kHeldBack);
    char* in = const_cast<char*>(bytes.data());
    char* out = reinterpret_cast<char*>(text.data() + start);
    std::size_t unread = bytes.size();
    std::size_t room = (text.size() - start) * sizeof(char32_t);
    // A failure shows as unread bytes.
    if (unread > 0) iconv(handle_, &in, &unread, &out, &room);
    if (flush) iconv(handle_, nullptr, nullptr, &out, &room);
    bytes.remove_prefix(bytes.size() - unread);
    text.resize(text.size() - room / sizeof(char32_t));
  }

 private:
  iconv_t handle_;
};

class MultiByteDecoder : public Decoder {
 public:
  explicit MultiByteDecoder(const Encoding& encoding) : iconv_(encoding) {
    for (std::size_t i = 0; i < encoding.corrections.size(); i += 2) {
      corrections_.emplace(encoding.corrections[i], encoding.corrections[i + 1]);
    }
  }

  void decode(std::string_view& bytes, std::u32string& text) override {
    const std::size_t start = text.size();
    iconv_.convert(bytes, text, false);
    if (corrections_.empty()) return;
    for (std::size_t i = start; i < text.size(); ++i) {
      const auto correction = corrections_.find(text[i]);
      if (correction != corrections_.end()) text[i] = correction->second;
    }
  }

 private:
  Iconv iconv_;
  std::unordered_map<char32_t, char32_t> corrections_;
};

/// Asks iconv once for each byte, which is fast, and stops it from joining accents to letters.
class TableDecoder : public Decoder {
 public:
  explicit TableDecoder(const Encoding& encoding) {
    for (char32_t byte = 0; byte < table_.size(); ++byte) table_[byte] = byte;
    if (encoding.kind == Encoding::Kind::bytes) return;
    Iconv iconv(encoding);
    for (char32_t& entry : table_) {
      const auto byte = static_cast<char>(entry);
      std::string_view bytes(&byte, 1);
      std::u32string character;
      iconv.convert(bytes, character, true);
      entry = character.empty() ? kUndefined : character[0];
    }
    for (std::size_t i = 0; i < encoding.corrections.size(); i += 2) {
      table_.at(encoding.corrections[i]) = encoding.corrections[i + 1];
    }
  }

  void decode(std::string_view& bytes, std::u32string& text) override {
    for (; !bytes.empty(); bytes.remove_prefix(1)) {
      const char32_t c = table_[static_cast<std::uint8_t>(bytes[0])];
      if (c == kUndefined) return;
      text += c;
    }
  }

 private:
  static constexpr char32_t kUndefined = 0xFFFD;
  std::array<char32_t, 256> table_{};
};

}  // namespace

std::unique_ptr<Decoder> make_decoder(const Encoding& encoding) {
  if (encoding.kind == Encoding::Kind::utf8) return std::make_unique<Utf8Decoder>();
  if (encoding.kind == Encoding::Kind::multi_byte) {
    return std::make_unique<MultiByteDecoder>(encoding);
  }
  return std::make_unique<TableDecoder>(encoding);
}

}  // namespace cairnn::text
