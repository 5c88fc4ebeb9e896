#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "files/io.h"
#include "format/source.h"

namespace cairnn::ckpt {

/// Puts one checkpoint together from several files. All that a part holds or leaves out is in the
/// result: a key that two parts have is never dropped in silence.
class SourceJoiner {
 public:
  SourceJoiner(FileSystem& files, Path path) : files_(files) { contents.path = std::move(path); }

  /// Puts `scope`, which is empty or ends in '/', before each of the part's names. The first part
  /// gives the format. A tensor for which `is_stale` holds is left out.
  void add(std::unique_ptr<Source> part, const std::string& scope, Role role,
           const std::function<bool(const std::string& key)>& is_stale = {});
  /// Takes all of a whole checkpoint, with its step. It must be the first part.
  void add_whole(std::unique_ptr<Source> checkpoint);
  void add_side_file(const Path& file);
  /// Each entry of `folder` that is not `known` becomes a side file, or is left out for `reason`.
  void add_rest_of(const Path& folder, std::set<std::string> known, const std::string& reason);
  void leave_out(const std::vector<LeftOut>& more);
  /// For a part that should be readable and is not. The rest can be used, but a strict check
  /// fails with `error`.
  void leave_out_refused(const std::string& name, const InputError& error);
  std::size_t tensor_count() const { return places_.size(); }
  bool has_tensor(const std::string& key) const { return places_.contains(key); }

  std::unique_ptr<Source> finish() &&;

  /// Its tensors are filled in by `finish`.
  Contents contents;

 private:
  class Joined;

  struct Place {
    Source* part;
    std::size_t tensor;
    Role role;
  };

  FileSystem& files_;
  std::vector<std::unique_ptr<Source>> parts_;
  std::map<std::string, Place> places_;
  std::map<std::string, std::function<std::string()>> side_files_;
  std::string refusal_;
};

}  // namespace cairnn::ckpt
