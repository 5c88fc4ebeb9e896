#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "cli/command.h"

namespace cairnn::cli {
namespace {

constexpr std::size_t kHelpWidth = 100;

/// `label`, then `text` wrapped in a column that starts at `column`.
std::string help_row(std::string label, std::string_view text, std::size_t column) {
  std::string rows;
  if (!label.empty() && label.size() + 2 > column) {
    rows = label + '\n';
    label.clear();
  }
  do {
    const std::size_t room = kHelpWidth - column;
    std::size_t end = std::min(text.find('\n'), text.size());
    if (end > room) end = std::min(text.rfind(' ', room), end);
    rows += fmt::format("{:<{}}{}\n", label, column, text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    label.clear();
  } while (!text.empty());
  return rows;
}

std::string flag_rows(const std::vector<Flag>& flags, const std::string& group) {
  constexpr std::size_t kColumn = 28;
  std::string rows = fmt::format("\n{}:\n", group.empty() ? "Flags" : group);
  for (const Flag& flag : flags) {
    if (flag.group != group) continue;
    std::string text = flag.help;
    if (!flag.default_value.empty()) {
      const char* quote = flag.default_value.find(' ') == std::string::npos ? "" : "\"";
      text += fmt::format(" (default: {0}{1}{0})", quote, flag.default_value);
    }
    const std::string value = flag.value.empty() ? "" : " " + flag.value;
    rows += help_row(fmt::format("  --{}{}", flag.name, value), text, kColumn);
  }
  return rows;
}

}  // namespace

std::string usage_line(const Command& command) {
  const std::string& operands = command.operands.usage;
  return fmt::format("cairnn {} {}{}[FLAG...]", command.name, operands,
                     operands.empty() ? "" : " ");
}

std::string command_help(const Command& command) {
  std::string sentence = command.summary + '.';
  sentence[0] = static_cast<char>(std::toupper(sentence[0]));
  std::string help = fmt::format("Usage: {}\n\n{}", usage_line(command), help_row("", sentence, 0));
  if (!command.details.empty()) help += '\n' + help_row("", command.details, 0);

  std::vector<std::string> groups;
  for (const Flag& flag : command.flags) {
    if (std::find(groups.begin(), groups.end(), flag.group) != groups.end()) continue;
    groups.push_back(flag.group);
    help += flag_rows(command.flags, flag.group);
  }
  if (!command.examples.empty()) help += "\nExamples:\n";
  for (const std::string& example : command.examples) help += fmt::format("  {}\n", example);
  return help;
}

std::string overview_help(const std::vector<Command>& commands, std::string_view family) {
  constexpr std::size_t kColumn = 17;
  const std::string prefix = family.empty() ? "" : fmt::format("{} ", family);
  std::string help = fmt::format("Usage: cairnn {}COMMAND [FLAG...]\n\nCommands:\n", prefix);
  std::string examples;
  for (const Command& command : commands) {
    if (!command.name.starts_with(prefix)) continue;
    help += help_row("  " + command.name, command.summary, kColumn);
    const bool top_level = command.name.find(' ') == std::string::npos;
    if (!command.examples.empty() && top_level == family.empty()) {
      examples += fmt::format("  {}\n", command.examples.front());
    }
  }
  if (!examples.empty()) help += "\nExamples:\n" + examples;
  return help + fmt::format(
                    "\n\"cairnn {}COMMAND --help\" lists a command's flags, and \"cairnn "
                    "--version\" prints the version.\n",
                    prefix);
}

}  // namespace cairnn::cli
