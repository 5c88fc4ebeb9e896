#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "format/source.h"

namespace cairnn::ckpt {

/// Puts one checkpoint together from several files. All that a part holds or leaves out is in the
/// result: a key that two parts have is never dropped in silence.
class JoinedSource final : public Source {
 public:
  JoinedSource(FileSystem& files, Path path) : files_(files) { contents_.path = std::move(path); }

  /// Puts `scope`, which is empty or ends in '/', before each of the part's names. The first part
  /// gives the format. A tensor for which `is_stale` holds is left out.
  void add(std::unique_ptr<Source> part, const std::string& scope, Role role,
           const std::function<bool(const std::string& key)>& is_stale = {});
  /// Takes all of a whole checkpoint, with its step. It must be the first part.
  void add_whole(std::unique_ptr<Source> checkpoint);
  void add_side_file(const Path& file);
  /// Each entry of `folder` that is not `known` becomes a side file, or is left out.
  void add_rest_of(const Path& folder, std::set<std::string> known);
  void leave_out(const std::vector<LeftOut>& more);
  /// For a part that should be readable and is not. The rest can be used, but a strict check
  /// fails with `error`.
  void leave_out_refused(const std::string& name, const InputError& error);
  std::size_t tensor_count() const { return places_.size(); }
  bool has_tensor(const std::string& key) const { return places_.contains(key); }

  /// Its tensors and side files are filled in by `finish`.
  Contents& draft() { return contents_; }
  std::unique_ptr<Source> finish() &&;

  void read(std::size_t tensor, std::size_t slice, const Sink& sink) override {
    place_of(tensor).part->read(place_of(tensor).tensor, slice, sink);
  }
  void verify(ReplicaLoss replica_loss) override;
  void verify_slice(std::size_t tensor, std::size_t slice) override {
    place_of(tensor).part->verify_slice(place_of(tensor).tensor, slice);
  }
  std::string side_file(const std::string& name) override { return side_files_.at(name)(); }

 private:
  struct Place {
    Source* part;
    std::size_t tensor;
    Role role;
  };

  const Place& place_of(std::size_t tensor) { return places_.at(contents_.tensors[tensor].key); }

  FileSystem& files_;
  std::vector<std::unique_ptr<Source>> parts_;
  std::map<std::string, Place> places_;
  std::map<std::string, std::function<std::string()>> side_files_;
  std::string refusal_;
};

}  // namespace cairnn::ckpt
