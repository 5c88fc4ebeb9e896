#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "cairnn/ckpt/transform.h"
#include "cairnn/text/printable.h"
#include "cli/command.h"
#include "cli/commands/ckpt_report.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

using Differences = std::vector<ckpt::Difference>;

nlohmann::ordered_json differences_json(const Differences& differences) {
  auto rows = nlohmann::ordered_json::array();
  for (const ckpt::Difference& one : differences) {
    rows.push_back({{"name", one.key}});
    rows.back().update(one.mismatch.empty() ? nlohmann::ordered_json{{"elements", one.elements},
                                                                     {"largest", one.largest}}
                                            : nlohmann::ordered_json{{"mismatch", one.mismatch}});
    if (one.left_out) rows.back()["left_out"] = true;
  }
  return rows;
}

/// The first `shown`, and then their number after `heading`.
void print_differences(const Differences& differences, std::size_t shown, const char* heading) {
  for (std::size_t i = 0; i < std::min(shown, differences.size()); ++i) {
    const ckpt::Difference& one = differences[i];
    const std::string what = one.mismatch.empty()
                                 ? fmt::format("largest difference {:.6g}, in {} changed elements",
                                               one.largest, one.elements)
                                 : one.mismatch;
    print_line(text::printable(one.key.empty() ? what : one.key + ": " + what));
  }
  if (!differences.empty()) print_line(fmt::format("{}: {}", heading, differences.size()));
}

/// What holds no tensors and was not compared either, each name once.
std::vector<ckpt::LeftOut> lesser_left_out(const ckpt::Reader& first, const ckpt::Reader& second) {
  std::vector<ckpt::LeftOut> found;
  std::set<std::string> names;
  for (const ckpt::Reader* reader : {&first, &second}) {
    for (const ckpt::LeftOut& one : reader->left_out()) {
      if (!one.may_hold_tensors && names.insert(one.name).second) found.push_back(one);
    }
  }
  return found;
}

int run_ckpt_diff(const Arguments& arguments) {
  const auto shown = static_cast<std::size_t>(arguments.integer("top", 1));
  const ckpt::Reader first = open_checkpoint(arguments.operands()[0]);
  const ckpt::Reader second = open_checkpoint(arguments.operands()[1]);
  const Differences tensors = ckpt::diff(first, second);
  const Differences metadata = ckpt::diff_metadata(first, second);
  const std::vector<ckpt::LeftOut> left_out = lesser_left_out(first, second);
  if (arguments.on("json")) {
    print_json({{"identical", tensors.empty()},
                {"differences", differences_json(tensors)},
                {"metadata_differences", differences_json(metadata)},
                {"left_out", left_out_json(left_out)}});
  } else {
    Differences unknown, known;
    std::ranges::partition_copy(tensors, std::back_inserter(unknown), std::back_inserter(known),
                                &ckpt::Difference::left_out);
    if (tensors.empty())
      print_line(fmt::format("all {} tensors are identical", first.tensors().size()));
    print_differences(known, shown, "tensors that differ");
    print_differences(unknown, shown, "not compared, so they may differ");
    print_differences(metadata, shown, "scalars, metadata and side files that differ");
    note_left_out(left_out);
  }
  return tensors.empty() ? kExitDone : kExitFailed;
}

}  // namespace

Command ckpt_diff_command() {
  return {
      .name = "ckpt diff",
      .summary = "compare the tensors of two checkpoints",
      .details = std::string(
                     "The exit code is 0 only if all were compared and are bit-identical. Scalars, "
                     "metadata and side files that differ are listed, but do not change it. ") +
                 kCheckpointPathHelp,
      .operands = {"A B", 2, 2},
      .flags = {{"top", "N", "how many of the largest differences to print", "10"}, json_flag()},
      .examples = {"cairnn ckpt diff output/save_model/model-100 output"},
      .run = run_ckpt_diff};
}

}  // namespace cairnn::cli
