#include "cairnn/text/encoding.h"

#include <cctype>
#include <string>

#include "cairnn/core/phrase.h"

namespace cairnn::text {
namespace {

using namespace std::string_view_literals;
using enum Encoding::Kind;

constexpr Encoding kEncodings[] = {
    {"bytes", "bytes", bytes},
#include "encoding_table.inc"
};

/// Lower case, with one underscore for each inner run of punctuation.
std::string normal_form(std::string_view name) {
  std::string normal;
  bool separated = false;
  for (const unsigned char c : name) {
    if (c < 0x80 && std::isalnum(c) == 0) {
      separated = !normal.empty();
      continue;
    }
    if (separated) normal += '_';
    separated = false;
    normal += static_cast<char>(std::tolower(c));
  }
  return normal;
}

}  // namespace

const Encoding& find_encoding(std::string_view name) {
  const std::string wanted = fmt::format(" {} ", normal_form(name));
  for (const Encoding& encoding : kEncodings) {
    if (fmt::format(" {} ", encoding.aliases).find(wanted) != std::string::npos) return encoding;
  }
  if (wanted == " ansi " || wanted == " mbcs " || wanted == " dbcs " || wanted == " oem ") {
    throw InputError(
        phrase("`encoding` {} means a different code page on each Windows system; name the "
               "page, such as cp1252 (Western), cp1251 (Cyrillic), cp932 or gbk",
               name));
  }
  throw InputError(
      phrase("`encoding` \"{}\" is not a known text encoding; use a name such as utf-8, "
             "utf-16, cp1252, latin-1, gbk, shift_jis or bytes",
             name));
}

std::string_view former_misreading(std::string_view name) {
  return find_encoding(name).name == "gb18030" ? "an earlier cairnn misread gb18030, taking each 1 "
                                                 "for a 7 and mistaking a few rare characters"
                                               : "";
}

}  // namespace cairnn::text
