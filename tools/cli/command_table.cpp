#include "cli/command.h"

namespace cairnn::cli {

// Each command has a file of its own, which defines one of these.
Command train_command();
Command sample_command();
Command eval_command();
Command export_command();
Command ckpt_ls_command();
Command ckpt_show_command();
Command ckpt_verify_command();
Command ckpt_diff_command();
Command ckpt_average_command();
Command ckpt_convert_command();
Command ckpt_watch_command();
Command bench_train_command();
Command bench_save_command();
Command doctor_command();

std::vector<Command> all_commands() {
  std::vector<Command> commands;
  commands.push_back(train_command());
  commands.push_back(sample_command());
  commands.push_back(eval_command());
  commands.push_back(export_command());
  commands.push_back(ckpt_ls_command());
  commands.push_back(ckpt_show_command());
  commands.push_back(ckpt_verify_command());
  commands.push_back(ckpt_diff_command());
  commands.push_back(ckpt_average_command());
  commands.push_back(ckpt_convert_command());
  commands.push_back(ckpt_watch_command());
  commands.push_back(bench_train_command());
  commands.push_back(bench_save_command());
  commands.push_back(doctor_command());
  return commands;
}

}  // namespace cairnn::cli
