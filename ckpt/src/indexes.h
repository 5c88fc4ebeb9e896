#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "catalog.h"

namespace cairnn::ckpt {

/// The text files that describe a run's checkpoints to people and to other tools. Another tool's
/// file of the same name is kept as "<name>.orig", and put back when we have nothing to list.
class Indexes {
 public:
  Indexes(FileSystem& files, const Path& run);

  /// `recent` is oldest first, and `best` best first. Files that would not change are not written.
  void update(const std::vector<Stored>& recent, const std::vector<Stored>& best);
  /// Takes the steps for which `lost` holds out of the log of new bests.
  void trim_log(const std::function<bool(std::int64_t step)>& lost);

 private:
  /// Empty `text` removes our file.
  void set(const Path& path, const std::string& text);
  bool is_ours(const Path& path, const std::string& text) const;
  void log_best(const Stored& best);

  FileSystem& files_;
  Path recent_folder_;
  Path best_folder_;
  std::map<Path, std::string> written_;
  std::string logged_;
};

}  // namespace cairnn::ckpt
