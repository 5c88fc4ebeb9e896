#pragma once

#include <stop_token>
#include <string>
#include <vector>

namespace cairnn::ckpt {

struct ChildOutcome {
  int exit_code = 0;  ///< 128 + the signal, if one killed it
  std::string out, err;
};

/// Runs the program at the path `words[0]`, with no shell, to its end or a request to stop. It dies
/// with this process, and does not hear the terminal's signals. Throws IoError if it cannot start.
ChildOutcome run_child(std::vector<std::string> words, std::string_view input,
                       const std::stop_token& stop);

}  // namespace cairnn::ckpt
