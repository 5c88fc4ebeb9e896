#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace cairnn::text {

/// What to type for a shell to pass `word` on as it is, for the commands that messages suggest.
inline std::string shell_word(std::string_view word) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           std::string_view("_./=-").find(c) != std::string_view::npos;
  };
  // zsh expands a word that starts with '='.
  if (!word.empty() && word[0] != '=' && std::ranges::all_of(word, is_plain)) {
    return std::string(word);
  }
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace cairnn::text
