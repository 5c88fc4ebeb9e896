#include "data/data_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "cairnn/core/phrase.h"
#include "run/records.h"
#include "train/state/record.h"

namespace cairnn::lm {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPlacesKey = "data_from_run";

/// The same for all the paths that lead to one file.
using FileIdentity = std::pair<dev_t, ino_t>;
using FileIdentities = std::set<FileIdentity>;

FileIdentity identity_of(const fs::path& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 ? FileIdentity(status.st_dev, status.st_ino)
                                          : FileIdentity();
}

bool is_folder(const std::string& path) {
  std::error_code unknown;
  return path != "-" && fs::is_directory(path, unknown);
}

/// `above` are the folders that hold this one.
void add_folder(const fs::path& folder, FileIdentities above, text::Files& files) {
  if (!above.insert(identity_of(folder)).second)
    throw InputError(fmt::format("{} links to a folder that holds it; remove it", folder.string()));
  std::error_code fault;
  std::vector<fs::directory_entry> entries(fs::directory_iterator(folder, fault), {});
  if (fault) throw InputError(fmt::format("cannot list {}: {}", folder.string(), fault.message()));
  std::ranges::sort(entries, {},
                    [](const auto& each) -> const std::string& { return each.path().native(); });
  for (const fs::directory_entry& entry : entries) {
    const fs::path& path = entry.path();
    if (path.filename().native().starts_with('.')) continue;
    if (entry.is_directory(fault)) {
      if (!is_run_folder(path)) add_folder(path, above, files);
    } else if (!entry.is_regular_file(fault)) {
      throw InputError(fmt::format("cannot read {}: {}; move it out of the folder", path.string(),
                                   fault ? fault.message() : "it is no plain file"));
    } else {
      files.push_back(path);
    }
  }
}

/// The message says where the path came from.
void require_path(const std::string& path, const Settings& settings, const DataSetting& which) {
  std::error_code other_problem;  // opening the file names it
  if (path == "-" || fs::exists(path, other_problem) || other_problem) return;
  if ((settings.*which.paths).given())
    throw InputError(
        fmt::format("{} {} does not exist; check the path", spelled(which.option), path));
  throw InputError(
      fmt::format("{}, {}, is not there; name the text with {}",
                  *Settings().data_file == path ? "the default corpus" : "the run's corpus", path,
                  spelled(which.option)));
}

text::Files list_except(const Settings& settings, const DataSetting& which,
                        const FileIdentities& left_out) {
  text::Files files;
  for (const std::string& path : *(settings.*which.paths)) {
    require_path(path, settings, which);
    if (!is_folder(path)) {
      files.emplace_back(path);
      continue;
    }
    if (is_run_folder(path)) continue;  // a glob finds the run when it resumes
    const std::size_t before = files.size();
    add_folder(path, {}, files);
    if (files.size() == before) {
      throw InputError(
          fmt::format("{} {} is a folder with no file to read; hidden files do not count",
                      spelled(which.option), path));
    }
    const auto is_left_out = [&](const fs::path& file) {
      return left_out.contains(identity_of(file));
    };
    if (!left_out.empty())
      files.erase(std::remove_if(files.begin() + static_cast<std::ptrdiff_t>(before), files.end(),
                                 is_left_out),
                  files.end());
  }
  if (files.empty() && !(settings.*which.paths)->empty()) {
    throw InputError(fmt::format("{} names only runs and held-out files, so it has no text to read",
                                 spelled(which.option)));
  }
  return files;
}

/// Links are not followed: a project may be moved with a link to its data, or to its run.
fs::path full_path(const fs::path& path) { return fs::absolute(path).lexically_normal(); }

}  // namespace

text::Files list_files(const Settings& settings, const DataSetting& which) {
  return list_except(settings, which, {});
}

std::vector<text::Files> list_corpus(const Settings& settings, const ckpt::Warn& warn) {
  std::vector<text::Files> parts(kDataSettings.size());
  FileIdentities held_out;
  for (std::size_t part = 1; part < parts.size(); ++part) {
    parts[part] = list_files(settings, kDataSettings[part]);
    for (const fs::path& file : parts[part]) held_out.insert(identity_of(file));
  }
  held_out.erase(FileIdentity());
  parts[0] = list_except(settings, kDataSettings[0], held_out);
  for (const fs::path& file : parts[0]) {
    if (!warn || held_out.empty() || !held_out.contains(identity_of(file))) continue;
    warn(phrase("{} is held out, but `data_file` names it too, so its score will be too good",
                file.string()));
    break;
  }
  return parts;
}

text::Files list_training_files(const Settings& settings) {
  return std::ranges::any_of(*settings.data_file, is_folder)
             ? list_corpus(settings).front()
             : list_files(settings, kDataSettings[0]);
}

bool has_pipe(const std::vector<text::Files>& parts) {
  const auto is_plain = [](const fs::path& file) {
    std::error_code unknown;
    return is_regular_file(file, unknown);
  };
  return std::ranges::any_of(
      parts, [&](const text::Files& files) { return !std::ranges::all_of(files, is_plain); });
}

void record_data_places(const Settings& settings, nlohmann::ordered_json& record) {
  const fs::path run = full_path(*settings.output_dir);
  for (const DataSetting& each : kDataSettings) {
    for (const std::string& path : *(settings.*each.paths))
      record[kPlacesKey].push_back(path == "-" ? fs::path(path)
                                               : full_path(path).lexically_relative(run));
  }
}

void follow_moved_data(Settings& saved, const ckpt::Reader& checkpoint) {
  const auto record = nlohmann::json::parse(checkpoint.side_file(train::kRecordFile).value_or(""),
                                            nullptr, /*allow_exceptions=*/false);
  if (!record.contains(kPlacesKey)) return;
  const nlohmann::json& places = record[kPlacesKey];
  auto place = places.begin();
  for (const DataSetting& each : kDataSettings) {
    Paths paths = *(saved.*each.paths);
    for (std::string& path : paths) {
      if (place == places.end() || !place->is_string()) return;
      const fs::path moved = full_path(checkpoint.path() / "../.." / place++->get<std::string>());
      std::error_code absent;
      if (path != "-" && fs::exists(moved, absent) && identity_of(moved) != identity_of(path))
        path = moved;
    }
    if (paths != *(saved.*each.paths)) saved.*each.paths = std::move(paths);
  }
}

}  // namespace cairnn::lm
