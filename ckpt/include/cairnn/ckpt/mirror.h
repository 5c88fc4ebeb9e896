#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cairnn/ckpt/error.h"

namespace cairnn::ckpt {

/// A second home for a run, which a Manager keeps up to date in the background.
struct MirrorOptions {
  /// A folder whose parent exists, or an rclone remote such as "s3:bucket/run". Empty for none.
  std::string destination;
  /// Seconds to wait for the last copy, or for an answer when the run folder is empty.
  double timeout = 120;
  /// Small files or folders at the top of the run folder that travel with it, such as logs.
  std::vector<std::string> companions = {};
  /// Called on the program's thread, a few times a second, while that waits for the mirror. It may
  /// throw to end the wait.
  std::function<void()> poll = {};
  /// The program is about to call Manager::discard_all. So nothing is fetched, and what would make
  /// that call fail is thrown at the start.
  bool for_discard = false;
};

/// The mirror cannot be reached, or lacks the latest checkpoint.
class MirrorError : public Error {
 public:
  using Error::Error;
};

}  // namespace cairnn::ckpt
