#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cairnn/core/error.h"
#include "cairnn/text/printable.h"
#include "cli/command.h"
#include "cli/commands/ckpt_report.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

struct Verdict {
  std::string status = "ok";
  std::string detail;
  std::vector<ckpt::LeftOut> left_out;
};

/// Nothing if a live run has pruned it.
std::optional<Verdict> verdict_on(const ckpt::CheckpointInfo& info) {
  if (info.other_format) return Verdict{"unsupported", info.damage};
  const ckpt::Path& path = info.path;
  try {
    const ckpt::Reader reader = open_checkpoint(path);
    reader.verify();
    const bool is_unchecked = reader.format() == "safetensors" || path.extension() == ".npy";
    return Verdict{.detail = is_unchecked ? "well formed; this format has no checksums" : "",
                   .left_out = reader.left_out()};
  } catch (const ckpt::CheckpointNotFound&) {
    std::error_code absent;
    if (info.damage.empty() || !std::filesystem::exists(path, absent)) return std::nullopt;
    return Verdict{"damaged", info.damage};
  } catch (const ckpt::DamagedError& error) {
    return Verdict{"damaged", error.what()};
  } catch (const ckpt::IoError& error) {
    return Verdict{"unreadable", error.what()};
  } catch (const ckpt::InputError& error) {
    return Verdict{"unsupported", error.what()};
  }
}

int run_ckpt_verify(const Arguments& arguments) {
  const std::string& path = arguments.operands()[0];
  auto rows = nlohmann::ordered_json::array();
  bool has_checked = false, has_fault = false;
  for (const ckpt::CheckpointInfo& info : ckpt::list_checkpoints(path, ckpt::Listing::everything)) {
    const std::optional<Verdict> verdict = verdict_on(info);
    if (!verdict) continue;
    has_checked = has_checked || verdict->status != "unsupported";
    has_fault = has_fault || (verdict->status != "ok" && !info.other_format);
    rows.push_back({{"path", info.path.string()},
                    {"status", verdict->status},
                    {"detail", verdict->detail},
                    {"left_out", left_out_json(verdict->left_out)}});
    if (arguments.on("json")) continue;
    print_line(text::printable(fmt::format("{}: {}{}{}", info.path.string(), verdict->status,
                                           verdict->detail.empty() ? "" : ": ", verdict->detail)));
    for (const std::string& line : left_out_lines(verdict->left_out)) print_line("  " + line);
  }
  if (rows.empty()) throw InputError(fmt::format("there is no checkpoint in {}", path));
  const int code = !has_checked ? kExitBadInput : has_fault ? kExitFailed : kExitDone;
  if (arguments.on("json")) print_json({{"ok", code == kExitDone}, {"checkpoints", rows}});
  if (code == kExitFailed) note(fmt::format("error: {} did not pass the check", path));
  if (code == kExitBadInput) note("error: " + rows.back()["detail"].get<std::string>());
  return code;
}

}  // namespace

Command ckpt_verify_command() {
  return {.name = "ckpt verify",
          .summary = "check every byte of a checkpoint, or of all in a run or folder",
          .details =
              "The exit code is 1 if any is damaged or cannot be read, and 2 if all are "
              "unsupported. Nothing is changed.",
          .operands = {"PATH", 1, 1},
          .flags = {json_flag()},
          .examples = {"cairnn ckpt verify output"},
          .run = run_ckpt_verify};
}

}  // namespace cairnn::cli
