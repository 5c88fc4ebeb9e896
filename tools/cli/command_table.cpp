#include "cli/command.h"

namespace cairnn::cli {

// Each command has a file of its own, which defines one of these.

std::vector<Command> all_commands() {
  std::vector<Command> commands;
  return commands;
}

}  // namespace cairnn::cli
