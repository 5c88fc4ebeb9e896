#include "cli/command.h"

namespace cairnn::cli {

// Each command has a file of its own, which defines one of these.
Command train_command();
Command sample_command();
Command eval_command();
Command bench_train_command();
Command doctor_command();

std::vector<Command> all_commands() {
  std::vector<Command> commands;
  commands.push_back(train_command());
  commands.push_back(sample_command());
  commands.push_back(eval_command());
  commands.push_back(bench_train_command());
  commands.push_back(doctor_command());
  return commands;
}

}  // namespace cairnn::cli
