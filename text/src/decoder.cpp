#include "cairnn/text/decoder.h"

#include <bit>
#include <cstdint>

#include "cairnn/text/unicode.h"

namespace cairnn::text {
namespace {

constexpr const char* kUtf32 = std::endian::native == std::endian::little ? "UTF-32LE" : "UTF-32BE";
constexpr char32_t kUndefined = 0xFFFD;

int gb18030_code_length(const char* valid_code) {
  if (static_cast<std::uint8_t>(valid_code[0]) <= 0x80) return 1;
  return valid_code[1] >= '0' && valid_code[1] <= '9' ? 4 : 2;
}

}  // namespace

Decoder::Decoder(const Encoding& encoding)
    : kind_(encoding.kind), is_gb18030_(encoding.name == "gb18030") {
  if (encoding.iconv_name != nullptr) converter_.emplace(encoding.iconv_name, kUtf32);
  for (std::size_t i = 0; i < encoding.corrections.size(); i += 2) {
    corrections_.emplace(encoding.corrections[i], encoding.corrections[i + 1]);
    // Python has GB18030's first edition. The later ones, iconv's, give each of these characters a
    // two-byte code, and its four-byte code, if they take it away, to what that code had meant.
    if (is_gb18030_)
      long_corrections_.emplace(encoding.corrections[i + 1], encoding.corrections[i]);
  }
  if (kind_ != Encoding::Kind::single_byte && kind_ != Encoding::Kind::bytes) return;
  // Asking iconv once for each byte is fast, and stops it from joining accents to letters.
  for (char32_t value = 0; value <= 0xFF; ++value) {
    const auto byte = static_cast<char>(value);
    std::string_view bytes(&byte, 1);
    const char32_t c =
        converter_ ? (converter_->take<char32_t>(bytes, true) + kUndefined)[0] : value;
    character_of_byte_ += corrections_.contains(value) ? corrections_.at(value) : c;
  }
}

std::u32string Decoder::take(std::string_view& bytes) {
  if (kind_ == Encoding::Kind::utf8) return take_utf8(bytes);
  std::u32string text;
  if (kind_ == Encoding::Kind::multi_byte) {
    const char* code = bytes.data();
    text = converter_.value().take<char32_t>(bytes);
    for (char32_t& c : text) {
      const int length = is_gb18030_ ? gb18030_code_length(code) : 0;
      code += length;
      const auto& table = length == 4 ? long_corrections_ : corrections_;
      if (const auto found = table.find(c); found != table.end()) c = found->second;
    }
    return text;
  }
  text.reserve(bytes.size());
  for (const std::uint8_t byte : bytes) {
    if (character_of_byte_[byte] == kUndefined) break;
    text += character_of_byte_[byte];
  }
  bytes.remove_prefix(text.size());
  return text;
}

}  // namespace cairnn::text
