#include "read/catalog.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/names.h"
#include "read/native.h"

namespace cairnn::ckpt {
namespace {

bool was_set_aside(std::string_view name) {
  const std::size_t dot = name.find('.');
  if (dot == std::string_view::npos || !step_of(name.substr(0, dot))) return false;
  const std::string_view suffix = name.substr(dot);
  return suffix.starts_with(".damaged") || suffix.starts_with(".abandoned") ||
         suffix.starts_with(kKeptSuffix);
}

/// Nothing if it is not ours. Throws CheckpointNotFound if a writer has just moved it.
std::optional<Stored> describe_stored(FileSystem& files, const Path& path,
                                      std::optional<std::int64_t> named_step,
                                      Unreadable unreadable) {
  const auto foreign = [&] {
    if (is_moving_or_native(files, path))
      throw CheckpointNotFound(path.string() + " has just been moved");
    return std::nullopt;
  };
  if (!named_step && !is_native_if_readable(files, path)) return foreign();
  Stored stored{.path = path, .standing = {.step = named_step.value_or(0)}};
  try {
    const LoadedManifest loaded = load_manifest(files, path);
    stored.standing = loaded.manifest.record.standing;
    stored.bytes = loaded.bytes;
  } catch (const DamagedError& error) {
    if (!may_be_native(files, path)) return foreign();
    stored.damage = error.what();
  } catch (const CheckpointNotFound&) {
    throw;
  } catch (const Error& error) {
    if (unreadable == Unreadable::thrown) throw;
    stored.damage = error.what();
  }
  return stored;
}

using ByName = std::map<std::string, Stored>;

/// Adds what `found` lacks. False if a writer has moved a folder meanwhile.
bool describe_entries(FileSystem& files, const Path& folder, Names names, Unreadable unreadable,
                      ByName& found) {
  bool complete = true;
  const std::vector<std::string> entries = names_in(files, folder);
  for (const std::string& entry : entries) {
    const auto replaced = owner_of_sibling(entry, kReplacedSuffix);
    if (replaced && std::binary_search(entries.begin(), entries.end(), *replaced)) continue;
    const std::string& name = replaced ? *replaced : entry;
    const auto step = step_of(name);
    if (!step && (names == Names::managed || name.starts_with('.') || was_set_aside(name)))
      continue;
    if (found.contains(name) || kind_of(files, folder / entry) == FileSystem::Kind::file) continue;
    try {
      if (auto stored = describe_stored(files, folder / entry, step, unreadable)) {
        found.emplace(name, std::move(*stored));
      }
    } catch (const CheckpointNotFound&) {
      complete = false;
    }
  }
  return complete;
}

}  // namespace

bool Stored::competes() const { return standing.metric && !std::isnan(*standing.metric); }

CheckpointInfo Stored::info() const {
  return {path, standing.step, standing.metric, in_best, bytes, damage, standing.better};
}

std::optional<std::string> owner_of_sibling(std::string_view name, std::string_view suffix) {
  if (name.size() <= suffix.size() + 1 || !name.starts_with('.') || !name.ends_with(suffix)) {
    return std::nullopt;
  }
  return std::string(name.substr(1, name.size() - 1 - suffix.size()));
}

bool is_native_if_readable(FileSystem& files, const Path& folder) {
  try {
    return is_native(files, folder);
  } catch (const IoError& error) {
    if (error.code() != EACCES) throw;
    return false;
  }
}

bool is_moving_or_native(FileSystem& files, const Path& folder) {
  const auto is_away = [&] { return kind_of(files, folder) == FileSystem::Kind::absent; };
  return is_away() || is_native_if_readable(files, folder) || is_away();
}

bool may_be_native(FileSystem& files, const Path& folder) {
  if (is_native(files, folder)) return true;
  const auto names = names_in(files, folder);
  if (names.empty()) return kind_of(files, folder) == FileSystem::Kind::folder;
  if (std::binary_search(names.begin(), names.end(), kManifestName) &&
      std::binary_search(names.begin(), names.end(), "model.safetensors")) {
    return true;
  }
  // A copy that was cut short may have brought any of the files.
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    return name.ends_with(kTensorSuffix) && is_our_tensor_file(files, folder / name);
  });
}

std::vector<Stored> scan_folder(FileSystem& files, const Path& folder, Names names,
                                Unreadable unreadable) {
  ByName by_name;
  for (int look = 0; look < kLooks; ++look) {
    if (describe_entries(files, folder, names, unreadable, by_name)) break;
  }
  std::vector<Stored> found;
  for (auto& [name, stored] : by_name) found.push_back(std::move(stored));
  std::stable_sort(found.begin(), found.end(), [](const Stored& a, const Stored& b) {
    return a.standing.step < b.standing.step;
  });
  return found;
}

bool outranks(const Stored& a, const Stored& b, Better better) {
  const auto rank = [&](const Stored& stored) {
    const double score = stored.competes() ? *stored.standing.metric : 0;
    return std::tuple(!stored.competes(), better == Better::lower ? score : -score,
                      !stored.standing.adopted, stored.standing.step);
  };
  return rank(a) < rank(b);
}

std::vector<Stored> resume_order(const std::vector<Stored>& recent,
                                 const std::vector<Stored>& best) {
  std::vector<Stored> order(recent.rbegin(), recent.rend());
  for (const Stored& stored : best) {
    if (!stored.standing.adopted) order.push_back(stored);
  }
  std::stable_sort(order.begin(), order.end(), [](const Stored& a, const Stored& b) {
    return a.standing.step > b.standing.step;
  });
  return order;
}

std::vector<Stored> best_first(std::vector<Stored> stored) {
  Better better = Better::lower;
  for (const Stored& one : stored) {
    if (one.damage.empty()) better = one.standing.better;
  }
  // One that has lost its score may have been the best, so it is tried, and warned of.
  std::stable_sort(stored.begin(), stored.end(), [&](const Stored& a, const Stored& b) {
    return a.damage.empty() != b.damage.empty() ? b.damage.empty() : outranks(a, b, better);
  });
  return stored;
}

std::optional<Path> newest_by_name(FileSystem& files, const Path& folder) {
  std::optional<std::int64_t> newest;
  for (const std::string& name : names_in(files, folder)) newest = std::max(newest, step_of(name));
  if (!newest || !is_native(files, folder / checkpoint_name(*newest))) return std::nullopt;
  return folder / checkpoint_name(*newest);
}

}  // namespace cairnn::ckpt
