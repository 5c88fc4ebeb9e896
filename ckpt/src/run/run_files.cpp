#include "cairnn/ckpt/run_files.h"

#include <algorithm>

#include "base/names.h"
#include "read/catalog.h"

namespace cairnn::ckpt {
namespace {

/// Whether anything that is named like a checkpoint, or like its hidden sibling, `matches`.
template <typename Predicate>
bool any_checkpoint_entry(const Path& run, const Predicate& matches) {
  for (const Path& folder : {run / kRecentFolder, run / kBestFolder}) {
    for (const std::string& name : names_in(system_files(), folder)) {
      if ((name.starts_with("model-") || name.starts_with(".model-")) && matches(folder / name))
        return true;
    }
  }
  return false;
}

/// Oldest first. One that is out of the way of its replacement has no lasting name to report.
std::vector<Stored> undamaged_in(const Path& folder) {
  std::vector<Stored> found = scan_folder(system_files(), folder, Names::managed);
  std::erase_if(found, [](const Stored& stored) {
    return !stored.damage.empty() || !step_of(stored.path.filename().string());
  });
  return found;
}

std::optional<CheckpointInfo> latest_undamaged(const Path& folder) {
  if (const auto newest = newest_by_name(system_files(), folder)) {
    try {
      const std::vector<CheckpointInfo> listed = list_checkpoints(*newest);
      if (listed.size() == 1 && listed[0].damage.empty()) return listed[0];
    } catch (const CheckpointNotFound&) {  // the writer has pruned it meanwhile
    }
  }
  const std::vector<Stored> all = undamaged_in(folder);
  return all.empty() ? std::nullopt : std::optional(all.back().info());
}

}  // namespace

bool has_own_checkpoints(const Path& run) {
  return any_checkpoint_entry(run, [](const Path& entry) {
    return is_directory(entry) && (!entry.has_extension() || entry.extension() == kReplacedSuffix);
  });
}

bool has_tensorflow_checkpoints(const Path& run) {
  return any_checkpoint_entry(run, [](const Path& entry) { return entry.extension() == ".index"; });
}

bool is_checkpoint_folder(const Path& folder) {
  std::error_code absent;
  const auto is_checkpoint = [&](const Path& path) {
    return exists(path / kManifestName, absent) && exists(path / kModelFileName, absent);
  };
  const auto is_named_checkpoint = [&](const Path& entry) {
    return entry.filename().string().starts_with("model-") && is_checkpoint(entry);
  };
  return is_checkpoint(folder) ||
         std::ranges::any_of(std::filesystem::directory_iterator(folder, absent),
                             is_named_checkpoint);
}

bool is_checkpoint_of(const Path& run, const Path& checkpoint) {
  return any_checkpoint_entry(run, [&](const Path& entry) {
    std::error_code absent;
    return is_directory(entry) && (equivalent(entry, checkpoint, absent) ||
                                   equivalent(entry, checkpoint.parent_path(), absent));
  });
}

RunSummary summarize_run(const Path& run) {
  RunSummary summary{.latest = latest_undamaged(run / kRecentFolder)};
  std::vector<Stored> best = undamaged_in(run / kBestFolder);
  std::erase_if(best, [](const Stored& stored) { return !stored.competes(); });
  if (!best.empty()) {
    summary.best = best_first(std::move(best)).front().info();
    summary.best->best = true;
  }
  return summary;
}

}  // namespace cairnn::ckpt
