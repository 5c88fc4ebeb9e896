#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "cairnn/text/converter.h"
#include "cairnn/text/encoding.h"

namespace cairnn::text {

/// Turns bytes into code points, a piece at a time.
class Decoder {
 public:
  /// Throws Error if this system's iconv lacks the encoding.
  explicit Decoder(const Encoding& encoding);

  /// Decodes the front of `bytes`. What remains begins with an invalid or incomplete sequence.
  std::u32string take(std::string_view& bytes);

 private:
  Encoding::Kind kind_;
  bool is_gb18030_;
  std::optional<Converter> converter_;
  std::unordered_map<char32_t, char32_t> corrections_;
  std::unordered_map<char32_t, char32_t> long_corrections_;  ///< of GB18030's four-byte codes
  std::u32string character_of_byte_;
};

}  // namespace cairnn::text
