// What a path means: a run, a folder of checkpoints, or one checkpoint of some format.
//
// Invariant: a checkpoint that is named is opened or refused, never swapped for another. Among a
// folder's, each that is passed over gets a warning. Readers take no lock, so when a writer moves
// a candidate, the search starts again.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/names.h"
#include "cairnn/ckpt/reader.h"
#include "foreign/file_names.h"
#include "foreign/folders/checkpoint_folder.h"
#include "foreign/listing/listing.h"
#include "format/state_file.h"
#include "read/catalog.h"

namespace cairnn::ckpt {
namespace {

bool is_run_folder(FileSystem& files, const Path& path) {
  return is_folder(files, path / kRecentFolder) || is_folder(files, path / kBestFolder);
}

bool is_best_folder(FileSystem& files, const Path& path) {
  return path.filename() == kBestFolder || is_file(files, path / kTopName);
}

/// The folder of ours that `path` names, if it does.
std::optional<Path> native_folder(FileSystem& files, const Path& path) {
  if (path.filename() == kManifestName && is_native(files, parent_of(path))) return parent_of(path);
  if (step_of(path.filename().string()) ? may_be_native(files, path) : is_native(files, path)) {
    return path;
  }
  const Path stand_in = hidden_sibling(path, kReplacedSuffix);
  if (is_absent(files, path) && is_native(files, stand_in)) return stand_in;
  return std::nullopt;
}

/// Null if `path` names no folder of ours.
std::unique_ptr<Source> open_ours(FileSystem& files, const Path& path) {
  return retry_beside_writer([&](bool /*is_last*/) -> std::unique_ptr<Source> {
    try {
      const auto folder = native_folder(files, path);
      return folder ? open_native(files, *folder) : nullptr;
    } catch (const CheckpointNotFound&) {
      return nullptr;
    }
  });
}

/// Whether `folder` is a run, or holds checkpoints of ours.
bool is_collection(FileSystem& files, const Path& folder) {
  const auto is_ours = [&](const auto& name) {
    return is_native_if_readable(files, folder / name);
  };
  return is_run_folder(files, folder) || std::ranges::any_of(names_in(files, folder), is_ours);
}

/// Null if `path` is a folder that is not itself a checkpoint.
std::unique_ptr<Source> open_one(FileSystem& files, const Path& path) {
  if (auto source = open_ours(files, path)) return source;
  const FileSystem::Kind kind = kind_of(files, path);
  if (kind == FileSystem::Kind::folder && is_collection(files, path)) return nullptr;
  std::unique_ptr<Source> source = open_foreign_checkpoint(files, path);
  if (source || kind == FileSystem::Kind::folder) return source;
  throw CheckpointNotFound(
      fmt::format("there is no checkpoint at {}: no such file or folder", path.string()));
}

/// People put a "best_model" beside a Hugging Face Trainer's saves too.
Path recent_folder_of(FileSystem& files, const Path& run) {
  const bool is_trainers = !is_folder(files, run / kRecentFolder) &&
                           std::ranges::any_of(names_in(files, run), is_trainer_save_name);
  return is_trainers ? run : run / kRecentFolder;
}

/// The checkpoints that a folder may mean.
struct Candidates {
  std::vector<CheckpointInfo> in_order;  ///< in which to try them
  std::vector<ForeignListing> foreign;   ///< where they are from, unless they are ours
};

/// Ours hide foreign ones.
Candidates candidates_in(FileSystem& files, const Path& folder, bool prefer_best) {
  Candidates candidates;
  std::vector<CheckpointInfo>& found = candidates.in_order;
  const auto add = [&](const std::vector<Stored>& stored) {
    for (const Stored& one : stored) found.push_back(one.info());
  };
  const auto add_foreign = [&](const Path& where) {
    const auto listed = candidates.foreign.emplace_back(files, where).candidates(prefer_best);
    found.insert(found.end(), listed.begin(), listed.end());
  };
  if (!is_run_folder(files, folder)) {
    const auto stored = scan_folder(files, folder, Names::any);
    add(is_best_folder(files, folder) ? best_first(stored) : resume_order(stored, {}));
    if (found.empty()) add_foreign(folder);
    return candidates;
  }
  const auto recent = scan_folder(files, folder / kRecentFolder, Names::managed);
  const auto best = scan_folder(files, folder / kBestFolder, Names::managed);
  if (prefer_best) {
    add(best_first(best));
    add(resume_order(recent, {}));
  } else {
    add(resume_order(recent, best));
  }
  if (found.empty()) {
    std::array places{recent_folder_of(files, folder), folder / kBestFolder};
    if (prefer_best) std::swap(places[0], places[1]);
    for (const Path& place : places) {
      if (is_folder(files, place)) add_foreign(place);
    }
  }
  if (found.empty()) {
    candidates.foreign.clear();
    add(best_first(best));
  }
  return candidates;
}

/// Nothing if the folder has changed since `candidates` were listed.
std::optional<Reader> first_whole(FileSystem& files, const Path& folder,
                                  const Candidates& candidates, const OpenOptions& options) {
  std::vector<std::string> warnings;
  std::exception_ptr first_fault;
  for (const CheckpointInfo& candidate : candidates.in_order) {
    const auto pass_over = [&](const char* kind, const Error& error) {
      warnings.push_back(fmt::format("passing over the {} checkpoint {}: {}", kind,
                                     candidate.path.string(), error.what()));
      if (!first_fault) first_fault = std::current_exception();
    };
    std::unique_ptr<Source> source;
    try {
      // One of ours that is being moved must not be read as another program's.
      const bool is_ours = candidates.foreign.empty();
      source = is_ours ? open_ours(files, candidate.path) : open_one(files, candidate.path);
      if (!source && !is_ours && !candidate.damage.empty()) throw DamagedError(candidate.damage);
      if (!source) return std::nullopt;
      if (options.verify) source->verify(options.replica_loss);
    } catch (const DamagedError& error) {
      pass_over("damaged", error);
      continue;
    } catch (const CheckpointNotFound&) {
      return std::nullopt;
    } catch (const InputError& error) {
      pass_over("unsupported", error);
      continue;
    }
    for (const std::string& warning : warnings) emit(options.warn, warning);
    for (const ForeignListing& listing : candidates.foreign) {
      source = listing.account_for_others(std::move(source), candidate.path, options.warn);
    }
    return Source::reader_of(std::move(source));
  }
  if (!first_fault) return std::nullopt;
  try {
    std::rethrow_exception(first_fault);
  } catch (const DamagedError& error) {
    throw DamagedError(
        fmt::format("every checkpoint in {} is damaged: {}", folder.string(), error.what()));
  }
}

std::optional<Path> latest_in(FileSystem& files, const Path& folder) {
  if (!is_best_folder(files, folder)) {
    auto newest =
        newest_by_name(files, is_run_folder(files, folder) ? folder / kRecentFolder : folder);
    if (newest) return newest;
  }
  // A foreign file that looks damaged may still be being written.
  const Candidates candidates = candidates_in(files, folder, false);
  for (const CheckpointInfo& candidate : candidates.in_order) {
    if (candidate.damage.empty()) return candidate.path;
  }
  return std::nullopt;
}

std::vector<CheckpointInfo> list_folder(FileSystem& files, const Path& folder, Names names,
                                        Listing listing) {
  if (!is_folder(files, folder)) return {};
  const ForeignListing foreign(files, folder);
  std::vector<CheckpointInfo> listed = foreign.all();
  for (const Stored& stored : scan_folder(files, folder, names, listing)) {
    listed.push_back(stored.info());
  }
  if (is_best_folder(files, folder)) {
    for (CheckpointInfo& info : listed) info.best = true;
  }
  if (listing == Listing::everything && !listed.empty()) {
    for (CheckpointInfo& info : foreign.unread()) listed.push_back(std::move(info));
  }
  return listed;
}

std::vector<CheckpointInfo> list_run(FileSystem& files, const Path& run, Listing listing) {
  std::vector<CheckpointInfo> listed =
      list_folder(files, recent_folder_of(files, run), Names::managed, listing);
  std::map<std::string, std::size_t> by_name;
  for (std::size_t i = 0; i < listed.size(); ++i) by_name.emplace(listed[i].path.filename(), i);
  for (CheckpointInfo& best : list_folder(files, run / kBestFolder, Names::managed, listing)) {
    const auto namesake = by_name.find(best.path.filename());
    CheckpointInfo* recent = namesake == by_name.end() ? nullptr : &listed[namesake->second];
    const bool twins = recent && (recent->metric == best.metric || !recent->damage.empty() ||
                                  !best.damage.empty());
    if (twins) recent->best = true;
    if (!twins || listing != Listing::distinct) listed.push_back(std::move(best));
  }
  std::ranges::stable_sort(listed, {}, &CheckpointInfo::step);
  return listed;
}

}  // namespace

Reader Reader::open(const Path& path, const OpenOptions& options) {
  FileSystem& files = or_system(options.files);
  const Path where = trimmed(path);
  if (auto source = open_one(files, where)) return Source::reader_of(std::move(source));
  // A fast writer can prune what we have just listed, but it has then saved something newer.
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto candidates = candidates_in(files, where, options.prefer_best);
    if (auto reader = first_whole(files, where, candidates, options)) return *reader;
    if (candidates.in_order.empty() && !latest_in(files, where)) break;
  }
  refuse_if_unzipped(files, where);
  throw CheckpointNotFound(fmt::format("there is no checkpoint in {}", where.string()));
}

std::vector<CheckpointInfo> list_checkpoints(const Path& path, Listing listing, FileSystem& files) {
  const Path where = trimmed(path);
  if (is_run_folder(files, where)) return list_run(files, where, listing);
  CheckpointInfo info{.path = where, .best = is_best_folder(files, parent_of(where))};
  try {
    const std::unique_ptr<Source> source = open_one(files, where);
    if (!source) {
      std::vector<CheckpointInfo> listed = list_folder(files, where, Names::any, listing);
      if (listed.empty()) refuse_if_unzipped(files, where);
      return listed;
    }
    info.step = source->contents().step;
    info.metric = source->contents().metric;
    info.bytes = source->contents().bytes;
  } catch (const DamagedError& error) {
    info.damage = error.what();
  }
  return {info};
}

std::optional<Path> latest_checkpoint(const Path& folder, std::string_view state_file) {
  FileSystem& files = system_files();
  const Path where = trimmed(folder);
  if (!is_folder(files, where)) return std::nullopt;
  if (state_file == kStateName) return is_native(files, where) ? where : latest_in(files, where);
  const auto state = read_state_file(files, where / state_file);
  if (!state) return std::nullopt;
  // A stored path is often stale, so the name is first sought beside the state file.
  for (const Path& path : {where / trimmed(state->latest).filename(), where / state->latest}) {
    if (!is_absent(files, path) || is_file(files, path.string() + ".index")) {
      return path;
    }
  }
  return std::nullopt;
}

}  // namespace cairnn::ckpt
