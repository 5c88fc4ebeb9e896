#include "format/state_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "files/io.h"

namespace cairnn::ckpt {
namespace {

/// Takes what follows a backslash off the front of `text`, which is not empty.
char take_proto_escape(std::string_view& text) {
  const bool hex = text.front() == 'x';
  const char* digits = text.data() + (hex ? 1 : 0);
  unsigned code = 0;
  const auto [end, error] = std::from_chars(
      digits, text.data() + std::min<std::size_t>(text.size(), 3), code, hex ? 16 : 8);
  if (error == std::errc()) {
    text.remove_prefix(end - text.data());
    return static_cast<char>(code);
  }
  const char letter = text.front();
  text.remove_prefix(1);
  return letter == 'n' ? '\n' : letter == 't' ? '\t' : letter == 'r' ? '\r' : letter;
}

std::optional<std::string> proto_string(std::string_view text) {
  if (text.empty() || (text.front() != '"' && text.front() != '\'')) return std::nullopt;
  const char quote = text.front();
  text.remove_prefix(1);
  std::string value;
  while (!text.empty()) {
    const char letter = text.front();
    text.remove_prefix(1);
    if (letter == quote) return value;
    value += letter == '\\' && !text.empty() ? take_proto_escape(text) : letter;
  }
  return std::nullopt;
}

std::string proto_line(std::string_view field, std::string_view value) {
  std::string line = fmt::format("{}: \"", field);
  for (const char letter : value) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x20 || byte >= 0x7F || letter == '"' || letter == '\\') {
      line += fmt::format("\\{:03o}", byte);
    } else {
      line += letter;
    }
  }
  return line += "\"\n";
}

}  // namespace

StateFile parse_state_file(std::string_view text) {
  text = without_blanks(text);
  if (!text.empty() && text.find_first_of("\n\"") == std::string_view::npos &&
      !text.starts_with("model_checkpoint_path")) {
    return {std::string(text), {std::string(text)}};
  }
  StateFile state;
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) continue;
    const std::string_view field = without_blanks(line.substr(0, colon));
    const auto value = proto_string(without_blanks(line.substr(colon + 1)));
    if (value && field == "model_checkpoint_path") state.latest = *value;
    if (value && field == "all_model_checkpoint_paths") state.all.push_back(*value);
  }
  return state;
}

std::string encode_state_file(const StateFile& state) {
  std::string text = proto_line("model_checkpoint_path", state.latest);
  for (const std::string& name : state.all) text += proto_line("all_model_checkpoint_paths", name);
  return text;
}

std::optional<StateFile> read_state_file(FileSystem& files, const Path& file) {
  try {
    StateFile state = parse_state_file(read_small_file(files, file).value_or(""));
    if (state.latest.empty() && !state.all.empty()) state.latest = state.all.back();
    if (!state.latest.empty()) return state;
  } catch (const DamagedError&) {
    // It is far too large to be a state file, or has just been removed.
  }
  return std::nullopt;
}

}  // namespace cairnn::ckpt
