#include "read/catalog.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/names.h"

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
                                      std::optional<std::int64_t> named_step, Listing listing) {
  const auto foreign = [&] {
    if (is_moving_or_native(files, path))
      throw CheckpointNotFound(path.string() + " has just been moved");
    return std::nullopt;
  };
  if (!named_step && !is_native_if_readable(files, path)) return foreign();
  Stored stored{.path = path, .save = {.step = named_step.value_or(0)}};
  try {
    const Manifest manifest = load_manifest(files, path);
    stored.save = manifest.record.save;
    stored.bytes = manifest.bytes;
  } catch (const DamagedError& error) {
    if (!may_be_native(files, path)) return foreign();
    stored.damage = error.what();
  } catch (const CheckpointNotFound&) {
    throw;
  } catch (const Error& error) {
    if (listing != Listing::everything) throw;
    stored.damage = error.what();
  }
  return stored;
}

}  // namespace

bool Stored::competes() const { return save.metric && !std::isnan(*save.metric); }

CheckpointInfo Stored::info() const {
  return {path, save.step, save.metric, in_best, bytes, damage, save.better};
}

std::vector<Stored> scan_folder(FileSystem& files, const Path& folder, Names names,
                                Listing listing) {
  std::map<std::string, Stored> by_name;
  // One listing is enough, unless a writer moves a folder that it named.
  retry_beside_writer([&](bool /*is_last*/) {
    bool complete = true;
    const std::vector<std::string> entries = names_in(files, folder);
    for (const std::string& entry : entries) {
      const auto replaced = owner_of_sibling(entry, kReplacedSuffix);
      if (replaced && std::ranges::binary_search(entries, *replaced)) continue;
      const std::string& name = replaced ? *replaced : entry;
      const auto step = step_of(name);
      if (!step && (names == Names::managed || name.starts_with('.') || was_set_aside(name)))
        continue;
      if (by_name.contains(name) || is_file(files, folder / entry)) continue;
      try {
        auto stored = describe_stored(files, folder / entry, step, listing);
        if (stored) by_name.emplace(name, std::move(*stored));
      } catch (const CheckpointNotFound&) {
        complete = false;
      }
    }
    return complete;
  });
  std::vector<Stored> found;
  found.reserve(by_name.size());
  for (auto& [name, stored] : by_name) found.push_back(std::move(stored));
  std::ranges::stable_sort(found, {}, &Stored::step);
  return found;
}

bool outranks(const Stored& a, const Stored& b, Better better) {
  const auto rank = [&](const Stored& stored) {
    const double score = stored.competes() ? *stored.save.metric : 0;
    return std::tuple(!stored.competes(), better == Better::lower ? score : -score,
                      !stored.save.adopted, stored.save.step);
  };
  return rank(a) < rank(b);
}

std::vector<Stored> resume_order(const std::vector<Stored>& recent,
                                 const std::vector<Stored>& best) {
  std::vector<Stored> order(recent.rbegin(), recent.rend());
  for (const Stored& stored : best) {
    if (!stored.save.adopted) order.push_back(stored);
  }
  std::ranges::stable_sort(order, std::greater(), &Stored::step);
  return order;
}

std::vector<Stored> best_first(std::vector<Stored> stored) {
  Better better = Better::lower;
  for (const Stored& one : stored) {
    if (one.damage.empty()) better = one.save.better;
  }
  // One that has lost its score may have been the best, so it is tried, and warned of.
  std::ranges::stable_sort(stored, [&](const Stored& a, const Stored& b) {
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
