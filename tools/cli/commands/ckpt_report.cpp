#include "cli/commands/ckpt_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "cairnn/text/printable.h"

namespace cairnn::cli {

nlohmann::ordered_json left_out_json(const std::vector<ckpt::LeftOut>& left_out) {
  auto rows = nlohmann::ordered_json::array();
  for (const ckpt::LeftOut& one : left_out) {
    rows.push_back(
        {{"name", one.name}, {"reason", one.reason}, {"may_hold_tensors", one.may_hold_tensors}});
  }
  return rows;
}

std::vector<std::string> left_out_lines(const std::vector<ckpt::LeftOut>& left_out) {
  // Tensors come first.
  std::map<std::pair<bool, std::string>, std::vector<std::string>> names_by_reason;
  for (const ckpt::LeftOut& one : left_out) {
    names_by_reason[{!one.may_hold_tensors, one.reason}].push_back('"' + one.name + '"');
  }
  std::vector<std::string> lines;
  lines.reserve(names_by_reason.size());
  for (const auto& [reason, names] : names_by_reason) {
    lines.push_back(
        text::printable(fmt::format("left out {}: {}", text::some_names(names), reason.second)));
  }
  return lines;
}

void note_left_out(const std::vector<ckpt::LeftOut>& left_out) {
  for (const std::string& line : left_out_lines(left_out)) note(line);
}

bool warn_if_order_is_guess(const std::vector<ckpt::CheckpointInfo>& listed) {
  const auto guessed = std::find_if(listed.rbegin(), listed.rend(),
                                    [](const auto& info) { return info.order_is_guess; });
  if (guessed == listed.rend()) return false;
  warn(
      fmt::format("the order of the checkpoints is a guess: nothing in the files or their names "
                  "shows that {} is newer than those before it",
                  guessed->path.string()));
  return true;
}

}  // namespace cairnn::cli
