#include "cairnn/core/phrase.h"

namespace cairnn {
namespace {

OptionSpelling chosen_spelling = nullptr;

}  // namespace

void set_option_spelling(OptionSpelling spelling) { chosen_spelling = spelling; }

OptionSpelling option_spelling() { return chosen_spelling; }

std::string spelled(std::string_view text) {
  std::string result;
  for (std::size_t open; chosen_spelling != nullptr && (open = text.find('`')) != text.npos;) {
    const std::size_t close = text.find('`', open + 1);
    if (close == text.npos) break;
    const std::string_view name = text.substr(open + 1, close - open - 1);
    result += text.substr(0, open);
    result += name.find(' ') == name.npos ? chosen_spelling(name) : fmt::format("`{}`", name);
    text.remove_prefix(close + 1);
  }
  return result.append(text);
}

}  // namespace cairnn
