#pragma once

#include <stop_token>
#include <string>
#include <vector>

namespace cairnn::ckpt {

struct Program {
  std::string path;
  std::vector<std::string> environment;  ///< NAME=value
};

struct ChildOutcome {
  int exit_code = 0;  ///< 128 + the signal, if one killed it
  std::string out, err;
};

/// Runs it with no shell, to its end or a request to stop. It dies with this process, and does not
/// hear the terminal's signals. Throws IoError if it cannot start.
ChildOutcome run_child(Program program, std::vector<std::string> words, std::string_view input,
                       const std::stop_token& stop);

}  // namespace cairnn::ckpt
