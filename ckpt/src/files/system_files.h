#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cairnn/ckpt/file_system.h"

namespace cairnn::ckpt {

class Descriptor;

/// The system's files. A path at or below a pinned one is resolved from that one's descriptor, so
/// it leads to the same place whatever is renamed, and wherever the working directory goes.
class SystemFiles final : public FileSystem {
 public:
  /// What has become of a pinned path. An error that proves nothing counts as `same`.
  enum class PinState { same, gone, replaced };

  /// Pins are numbered from 0, and a folder comes before what is in it. No other thread may be
  /// using the object.
  void pin(const Path& path);
  int descriptor(std::size_t pin) const;
  /// It allocates nothing.
  PinState pin_state(std::size_t pin) const;

  Kind kind(const Path& path) override;
  std::vector<std::string> list(const Path& folder) override;
  std::unique_ptr<ReadFile> open(const Path& file) override;
  std::unique_ptr<WriteFile> create(const Path& file, bool direct) override;
  void make_dir(const Path& folder) override;
  void rename(const Path& from, const Path& to) override;
  void link(const Path& from, const Path& to) override;
  void remove(const Path& path) override;
  void sync_dir(const Path& folder) override;
  std::shared_ptr<void> lock(const Path& file) override;

  /// A path as the calls that end in "at" take it.
  struct Place {
    int folder;
    const char* name;  ///< points into the path
  };

 private:
  struct Pin {
    Path path;
    int parent;
    std::string name;  ///< from `parent`
    std::shared_ptr<Descriptor> held;
  };

  Place place_of(const Path& path) const;

  std::shared_ptr<Descriptor> first_working_directory_;
  std::vector<Pin> pins_;
};

}  // namespace cairnn::ckpt
