#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/encoding.h"

namespace cairnn::text {

/// Turns bytes into code points, a piece at a time.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Moves all that it can from the front of `bytes` to the end of `text`. What remains begins
  /// with a sequence that is invalid or incomplete.
  virtual void decode(std::string_view& bytes, std::u32string& text) = 0;
};

/// Throws Error if this system's iconv lacks the encoding.
std::unique_ptr<Decoder> make_decoder(const Encoding& encoding);

}  // namespace cairnn::text
