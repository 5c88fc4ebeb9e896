#pragma once

#include <exception>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "foreign/listing/age.h"
#include "format/source.h"

namespace cairnn::ckpt {

/// The foreign checkpoints in a folder, or one level down. The path of each that is not damaged is
/// one that Reader::open takes, and a checkpoint of several files appears once. Plain safetensors
/// files count; our own checkpoints do not.
class ForeignListing {
 public:
  ForeignListing(FileSystem& files, Path folder);

  /// Oldest first, with the one that the folder's state file calls the latest last.
  std::vector<CheckpointInfo> all() const;
  /// What else in the folder may hold tensors, each as of another format, or as a broken pickle.
  std::vector<CheckpointInfo> unread() const;
  /// What the folder may mean, in the order to try them. A lesser file never stands in for a
  /// damaged model. Throws IoError if one that is unreadable may be the one meant.
  std::vector<CheckpointInfo> candidates(bool prefer_best) const;

  /// Returns `chosen`, which was opened from the candidate `path`, with all else that may be a
  /// part of it, or newer than it, as left out. Warns if the choice was a guess.
  std::unique_ptr<Source> account_for_others(std::unique_ptr<Source> chosen, const Path& path,
                                             const Warn& warn) const;

 private:
  /// How likely a file is to be what its folder is about.
  enum class Relevance { training_state, auxiliary, model };

  struct Entry {
    CheckpointInfo info;
    Age age;
    Relevance relevance = Relevance::model;
    bool is_declared = false;  ///< the latest, by the state file
    std::exception_ptr io_error;

    int preference() const { return model_preference(info.path.filename().string()); }
    bool is_trainer_save() const { return is_trainer_save_name(info.path.filename().string()); }
    /// Such as "model.safetensors" and "pytorch_model.bin".
    bool is_copy_of(const Entry& other) const {
      return preference() > 0 && other.preference() > 0 &&
             info.path.parent_path() == other.info.path.parent_path();
    }
  };

  bool is_ours_or_gone(const Path& path) const;
  void consider_all_in(const Path& place);
  void consider(const Path& path);
  void consider_file(const Path& path);
  void consider_subfolder(const Path& path);
  void enter_subfolders_of_saves();
  bool keep_entries_of(const Path& subfolder, std::size_t first);
  void add(const Path& path, const std::string& name, bool certain = true);
  void add(const Path& path) { add(path, path.filename()); }
  void add_failed_saves(const Path& place, std::size_t first);
  void add_failed_save(const Path& path);
  void note_listed(const Path& path) { listed_names_[parent_of(path)].insert(path.filename()); }
  Path name_of(const Path& path) const { return path.lexically_relative(folder_); }

  void sort_by_age();
  void follow_state_file();
  void follow_trainer_state();
  void mark_guesses();
  Relevance top_relevance() const;

  std::vector<LeftOut> not_older_than(const Entry& taken, const Warn& warn) const;
  std::vector<LeftOut> unlisted_in(const Path& place, const Entry* taken) const;

  FileSystem* files_;
  Path folder_;
  std::vector<Entry> entries_;
  std::vector<Path> places_;  ///< the folder, and its numbered subfolders that have entries
  /// By their places: the entries, and all their files.
  std::map<Path, std::set<std::string>> listed_names_;
  std::vector<LeftOut> without_tensors_;  ///< such as a program's pickled arguments
  std::string lost_latest_;               ///< what the state file names, if that is not here
};

}  // namespace cairnn::ckpt
