#pragma once

#include <memory>

#include "mirror/identity.h"
#include "mirror/remote/remote.h"

namespace cairnn::ckpt {

/// A run folder and its mirror. A thread that hangs on the mirror may keep it after the manager.
struct MirrorLink {
  std::shared_ptr<HeldFiles> run;
  std::shared_ptr<IdentityFile> identity;
  Path run_for_remote;  ///< the run folder, wherever the working directory goes
  Destination destination;
  FileNames companions;
  Warn warn;

  /// The same file as `path`, which is in the run folder.
  Path for_remote(const Path& path) const {
    return run_for_remote / path.parent_path().filename() / path.filename();
  }
};

}  // namespace cairnn::ckpt
