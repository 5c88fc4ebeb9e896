// What a mirror holds, as one listing and its manifests show it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "mirror/identity.h"
#include "mirror/remote/remote.h"
#include "read/catalog.h"

namespace cairnn::ckpt {

/// Holds a token of the one process that may change the mirror.
inline constexpr const char* kWriterName = "cairnn-mirror.writer";
/// Holds the run's id while the mirror is meant to have a checkpoint, so that their loss shows.
inline constexpr const char* kSavedName = "cairnn-mirror.saved";

/// A folder of the mirror that is named like a checkpoint, or like its stand-in.
struct MirrorCopy {
  Stored stored;            ///< its path is its name in the mirror
  std::string seal;         ///< tells two saves of a step apart; empty if it has no manifest
  FileSizes files;          ///< those that its manifest lists, or all if that cannot be read
  FileSizes lost_replicas;  ///< with the sizes that they should have

  /// Its copying, or its deletion, was cut short.
  bool is_partial() const { return seal.empty(); }
  /// As far as the files' sizes can tell.
  bool is_whole() const { return !is_partial() && stored.damage.empty(); }
};

struct Survey {
  std::optional<Identity> identity;
  std::string writer;
  bool has_had_checkpoints = false;
  bool is_run_folder = false;
  std::map<std::string, MirrorCopy> copies;
  FileNames companions;

  static Survey of(Remote& remote, const FileNames& companions);

  bool has_checkpoints() const;
  /// Of the whole ones that the run can go on from; -1 if there is none.
  std::int64_t latest_step() const;
  /// Whether a copy of that save lacks no file.
  bool has_all_of(const std::string& seal) const;
  /// Those of one folder that have a manifest, oldest first, less the stand-ins that are spent.
  std::vector<Stored> listed(bool in_best) const;
  /// The whole ones among them.
  std::vector<Stored> whole(bool in_best) const;
  /// Throws InputError unless the mirror is unused, or is that of the run with this id.
  void require_owner(const std::string& mirror, const std::optional<std::string>& run) const;
};

/// Such as "save_model/model-3".
std::string name_in_run(const Stored& stored);
/// Empty if it has no manifest.
std::string seal_of(FileSystem& files, const Path& checkpoint);
/// The files of a checkpoint with this manifest, which is among them.
FileSizes files_of(const Manifest& manifest);
/// Whether each part of it is a plain file name, so that it is safe as a path and in a list.
bool is_plain_path(const Path& name);

}  // namespace cairnn::ckpt
