#pragma once

#include <string_view>

namespace cairnn::text {

/// A way of saving text, as Python defines it.
struct Encoding {
  enum class Kind {
    utf8,
    bytes,        ///< not text: every byte is a symbol
    single_byte,  ///< a character for each byte
    multi_byte,
  };

  std::string_view name;     ///< such as "utf-8" or "cp1252"
  std::string_view aliases;  ///< in Python's normal form, separated by spaces
  Kind kind = Kind::utf8;
  const char* iconv_name = nullptr;
  /// Where iconv differs from Python. For single_byte, pairs of a byte and its character (U+FFFD
  /// for none). For multi_byte, pairs of iconv's character and Python's.
  std::u32string_view corrections;
};

/// Takes Python's names and aliases in any letter case, and "bytes". Throws InputError.
const Encoding& find_encoding(std::string_view name);

/// If text in this encoding was once decoded wrongly, a clause that says how, for users whose
/// stored run no longer matches its corpus. Otherwise it is empty.
std::string_view former_misreading(std::string_view name);

}  // namespace cairnn::text
