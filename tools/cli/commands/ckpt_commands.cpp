// The ckpt commands that list or write checkpoints.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cairnn/ckpt/transform.h"
#include "cairnn/ckpt/watch.h"
#include "cairnn/core/error.h"
#include "cairnn/text/printable.h"
#include "cli/command.h"
#include "cli/commands/ckpt_report.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

int run_ckpt_ls(const Arguments& arguments) {
  const std::string& path = arguments.operands()[0];
  const auto listed = ckpt::list_checkpoints(path);
  auto rows = nlohmann::ordered_json::array();
  std::string table =
      fmt::format("{:>10}  {:>10}  {:4}  {:>10}  path\n", "step", "metric", "best", "size");
  for (const ckpt::CheckpointInfo& info : listed) {
    rows.push_back({{"path", info.path.string()},
                    {"step", or_null(info.step)},
                    {"metric", or_null(info.metric)},
                    {"best", info.best},
                    {"bytes", info.bytes}});
    if (info.order_is_guess) rows.back()["order_is_guess"] = true;
    table += fmt::format(
        "{:>10}  {:>10}  {:4}  {:>10}  {}\n", info.step ? std::to_string(*info.step) : "-",
        info.metric ? fmt::format("{:.6g}", *info.metric) : "-", info.best ? "*" : "",
        bytes_for_people(info.bytes), text::printable(info.path.string()));
    if (info.damage.empty()) continue;
    rows.back()["damage"] = info.damage;
    warn(info.damage);
  }
  warn_if_order_is_guess(listed);
  if (arguments.on("json")) {
    print_json(rows);
  } else if (listed.empty()) {
    note(fmt::format("there is no checkpoint in {}", path));
  } else {
    print(table);
  }
  return kExitDone;
}

/// The checkpoint that a folder means now, which a live run may change. Where that path would not
/// say all that the operand does, the operand stays.
ckpt::Path settled_path(const std::string& operand) {
  if (!std::filesystem::is_directory(operand)) return operand;
  std::vector<std::string> warnings;
  const ckpt::Reader reader = ckpt::Reader::open(
      operand, {.warn = [&](const std::string& message) { warnings.push_back(message); }});
  const bool has_files_beside =
      !reader.side_files().empty() && !std::filesystem::is_directory(reader.path());
  const bool says_more = has_files_beside || !reader.left_out().empty();
  if (says_more && reader.format() != "cairnn") return operand;
  for (const std::string& warning : warnings) warn(warning);
  return reader.path();
}

/// Oldest first, so that the newest gives its step and side files to the result.
std::vector<ckpt::Path> checkpoints_to_average(const Arguments& arguments) {
  const std::vector<std::string>& operands = arguments.operands();
  const bool by_metric = arguments.given("best");
  if (by_metric && arguments.given("last")) throw InputError("give --best or --last, not both");
  if (!by_metric && !arguments.given("last")) {
    if (operands.size() == 1)
      note("averaging one checkpoint; --last K or --best K takes several of a run");
    std::vector<ckpt::Path> paths;
    paths.reserve(operands.size());
    for (const std::string& operand : operands) paths.push_back(settled_path(operand));
    return paths;
  }
  const char* flag = by_metric ? "best" : "last";
  const auto wanted = static_cast<std::size_t>(arguments.integer(flag, 1));
  std::vector<ckpt::CheckpointInfo> pool;
  for (const std::string& operand : operands) {
    std::vector<ckpt::CheckpointInfo> listed = ckpt::list_checkpoints(operand);
    if (!by_metric) warn_if_order_is_guess(listed);
    for (ckpt::CheckpointInfo& info : listed) {
      if (!info.damage.empty()) warn("passing over " + info.damage);
      const bool has_score = info.metric && !std::isnan(*info.metric);
      if (info.damage.empty() && (has_score || !by_metric)) pool.push_back(std::move(info));
    }
  }
  if (pool.empty()) {
    throw InputError(fmt::format("--{}: there is no checkpoint {}in {}", flag,
                                 by_metric ? "with a score " : "", operands[0]));
  }
  if (pool.size() < wanted)
    warn(fmt::format("--{} {}: there are only {}", flag, wanted, pool.size()));
  if (by_metric) {
    std::stable_sort(
        pool.begin(), pool.end(), [&, better = pool[0].better](const auto& a, const auto& b) {
          return better == ckpt::Better::lower ? a.metric < b.metric : a.metric > b.metric;
        });
    pool.resize(std::min(wanted, pool.size()));
  }
  // One folder's list is in order already, which it knows from more than the steps.
  if (by_metric || operands.size() > 1)
    std::ranges::stable_sort(pool, {}, &ckpt::CheckpointInfo::step);
  std::vector<ckpt::Path> paths;
  for (std::size_t i = pool.size() - std::min(wanted, pool.size()); i < pool.size(); ++i) {
    paths.push_back(pool[i].path);
  }
  return paths;
}

int run_ckpt_average(const Arguments& arguments) {
  const std::string output = arguments.required("output");
  const std::vector<ckpt::Path> paths = checkpoints_to_average(arguments);
  const std::vector<ckpt::LeftOut> left_out = ckpt::average(paths, output, warn);
  const std::vector<std::string> inputs(paths.begin(), paths.end());
  note_left_out(left_out);
  if (arguments.on("json")) {
    print_json({{"output", output}, {"inputs", inputs}, {"left_out", left_out_json(left_out)}});
    return kExitDone;
  }
  for (const std::string& input : inputs) note("averaged " + input);
  print_line(text::printable(output));
  return kExitDone;
}

int run_ckpt_convert(const Arguments& arguments) {
  const ckpt::Path output = arguments.operands()[1];
  if (output.extension() != ".safetensors") {
    throw InputError(fmt::format("the output {} must end in .safetensors", output.string()));
  }
  const ckpt::Reader reader = open_checkpoint(arguments.operands()[0]);
  std::error_code absent;
  if (std::filesystem::equivalent(reader.path(), output, absent)) {
    throw InputError(fmt::format("{} is the input; choose another output", output.string()));
  }
  const std::vector<std::string> skipped = ckpt::convert(reader, output);
  const std::vector<ckpt::LeftOut> left_out = ckpt::left_out_by_convert(reader);
  note_left_out(left_out);
  const std::size_t count = ckpt::Reader::open(output).tensors().size();
  if (arguments.on("json")) {
    print_json({{"output", output.string()},
                {"tensors", count},
                {"skipped", skipped},
                {"left_out", left_out_json(left_out)}});
  } else {
    print_line(fmt::format("wrote {} tensors to {}", count, text::printable(output.string())));
  }
  return kExitDone;
}

int run_ckpt_watch(const Arguments& arguments) {
  const ckpt::Path folder = arguments.operands()[0];
  std::optional<ckpt::Seconds> timeout;
  if (arguments.given("timeout")) timeout = ckpt::Seconds(arguments.number("timeout"));
  if (arguments.on("json") && !timeout)
    throw InputError("--json prints its list at the end, so it needs --timeout");
  if (std::filesystem::is_regular_file(folder)) {
    throw InputError(
        fmt::format("{} is a file; give a run folder or a folder of checkpoints", folder.string()));
  }
  if (!std::filesystem::exists(folder))
    note(fmt::format("waiting for {} to appear", folder.string()));
  std::vector<std::string> seen;
  bool has_warned = false;
  for (const ckpt::Path& path : ckpt::checkpoints_iterator(folder, ckpt::Seconds(0), timeout)) {
    // Ours are never in doubt, and a run may have very many.
    if (!has_warned && !std::filesystem::exists(path / "manifest.json")) {
      has_warned = warn_if_order_is_guess(ckpt::list_checkpoints(folder));
    }
    if (arguments.on("json")) {
      seen.push_back(path);
    } else {
      print_line(text::printable(path.string()));
    }
  }
  if (arguments.on("json")) print_json(seen);
  return kExitDone;
}

}  // namespace

Command ckpt_ls_command() {
  return {.name = "ckpt ls",
          .summary = "list the checkpoints of a run or folder, oldest first",
          .operands = {"PATH", 1, 1},
          .flags = {json_flag()},
          .examples = {"cairnn ckpt ls output"},
          .run = run_ckpt_ls};
}

Command ckpt_average_command() {
  return {.name = "ckpt average",
          .summary = "write the mean of several checkpoints' weights, for use as --model_path",
          .details = std::string("Sums are in float64, and averaged weights are preferred where a "
                                 "checkpoint has them. ") +
                     kCheckpointPathHelp,
          .operands = {"PATH...", 1, kAnyNumber},
          .flags = {{"output", "DIR", "the new checkpoint"},
                    {"best", "K", "take the K with the best scores from the given runs or folders"},
                    {"last", "K", "take their K latest"},
                    json_flag()},
          .examples = {"cairnn ckpt average output --last 5 --output mean"},
          .run = run_ckpt_average};
}

Command ckpt_convert_command() {
  return {.name = "ckpt convert",
          .summary = "write a checkpoint's numeric tensors to one safetensors file",
          .details = std::string("Keys are kept, and partitions joined. ") + kCheckpointPathHelp,
          .operands = {"PATH OUTPUT.safetensors", 2, 2},
          .flags = {json_flag()},
          .examples = {"cairnn ckpt convert model.pt model.safetensors"},
          .run = run_ckpt_convert};
}

Command ckpt_watch_command() {
  return {
      .name = "ckpt watch",
      .summary = "print the path of the latest checkpoint, and then of each new one",
      .details = "The folder need not exist yet.",
      .operands = {"PATH", 1, 1},
      .flags = {{"timeout", "SECONDS", "stop when nothing new has come for so long"}, json_flag()},
      .examples = {"cairnn ckpt watch output --timeout 600"},
      .run = run_ckpt_watch};
}

}  // namespace cairnn::cli
