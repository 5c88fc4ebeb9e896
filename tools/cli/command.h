#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "cli/flags/flags.h"

namespace cairnn::cli {

constexpr int kExitDone = 0;
constexpr int kExitFailed = 1;  ///< also "differs" and "damaged"
constexpr int kExitBadInput = 2;
constexpr int kExitSignalBase = 128;

constexpr std::size_t kAnyNumber = std::numeric_limits<std::size_t>::max();

/// What a command takes besides flags.
struct Operands {
  std::string usage;  ///< such as "PATH [TENSOR]"
  std::size_t min = 0;
  std::size_t max = 0;
};

/// Everything that is needed to parse, explain and run one command.
struct Command {
  std::string name;     ///< such as "train" or "ckpt ls"
  std::string summary;  ///< one line, in lower case, for the list of commands
  std::string details;  ///< further paragraphs for --help
  Operands operands;
  std::vector<Flag> flags;            ///< --help is added
  std::vector<std::string> examples;  ///< whole command lines
  /// Returns the exit code. An exception becomes one message, and code 2 for bad input or else 1.
  int (*run)(const Arguments&) = nullptr;
};

/// Such as "cairnn ckpt show PATH [TENSOR] [FLAG...]".
std::string usage_line(const Command& command);
std::string command_help(const Command& command);
/// Lists the commands of `family`, such as "ckpt", or all of them if it is empty.
std::string overview_help(const std::vector<Command>& commands, std::string_view family);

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
std::vector<Command> all_commands();

/// The whole program: finds the command that `argv` names, runs it and returns the exit code.
int run_program(int argc, const char* const* argv);

}  // namespace cairnn::cli
