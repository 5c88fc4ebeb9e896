#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <new>
#include <system_error>

#include "cairnn/backends/launch.h"
#include "cairnn/core/error.h"
#include "cairnn/text/values.h"
#include "cli/command.h"
#include "cli/flags/word_file.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

/// A reader that goes away or a limit on file sizes must fail a write, not kill a run. A handler,
/// unlike SIG_IGN, does not reach children.
void survive_failed_writes() {
  struct sigaction action = {};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  sigaction(SIGPIPE, &action, nullptr);
  sigaction(SIGXFSZ, &action, nullptr);
}

/// A file would take the number of a closed standard stream, and messages would be written into it.
/// The stand-ins are read-only, so writing to them still fails.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0) return;
  }
}

bool asks_for_help(std::string_view word) { return word == "--help" || word == "-h"; }

int run_command(Command command, std::vector<std::string> words) {
  const std::string last_group = command.flags.empty() ? "" : command.flags.back().group;
  command.flags.push_back({.name = "help", .help = "show this page", .group = last_group});
  if (!words.empty() && asks_for_help(words.front())) words = {"--help"};
  const Arguments arguments(command.flags, std::move(words), command.operands.max);
  if (arguments.on("help")) {
    print(command_help(command));
    return kExitDone;
  }
  const std::vector<std::string>& operands = arguments.operands();
  if (operands.size() < command.operands.min) {
    throw InputError(fmt::format("too few arguments; usage: {}", usage_line(command)));
  }
  if (operands.size() > command.operands.max) {
    throw InputError(
        fmt::format("unexpected argument \"{}\" (a value with spaces needs quotes); usage: {}",
                    operands[command.operands.max], usage_line(command)));
  }
  if (is_job_leader()) {
    for (const std::string& warning : arguments.warnings()) warn(warning);
  }
  return command.run(arguments);
}

[[noreturn]] void refuse_command(const std::string& typed, const std::vector<Command>& commands) {
  std::vector<std::string> names;
  for (const Command& command : commands) {
    names.push_back(command.name.substr(0, command.name.find(' ')));
    names.push_back(command.name);
  }
  const std::string nearest = text::nearest_word(typed, names);
  throw InputError(fmt::format("unknown command \"{}\"; {}", typed,
                               nearest.empty() ? "\"cairnn --help\" lists the commands"
                                               : fmt::format("did you mean \"{}\"?", nearest)));
}

int dispatch(std::vector<std::string> words) {
  if (words.size() == 2 && words[0] == WordFile::kFlag) words = WordFile::read(words[1]);
  if (!words.empty() && (words[0] == "--version" || words[0] == "version")) {
    print_line("cairnn " CAIRNN_VERSION);
    return kExitDone;
  }
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const std::vector<Command> commands = all_commands();
  std::string name;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (asks_for_help(*word)) {
      print(overview_help(commands, name));
      return kExitDone;
    }
    name += (name.empty() ? "" : " ") + *word;
    bool is_family = false;
    for (const Command& command : commands) {
      if (command.name == name) return run_command(command, {word + 1, words.end()});
      is_family = is_family || command.name.starts_with(name + ' ');
    }
    if (!is_family) refuse_command(name, commands);
  }
  std::fputs(overview_help(commands, name).c_str(), stderr);
  return kExitBadInput;
}

int report_failure(std::string_view message, int code) {
  note(fmt::format("error: {}", message));
  return code;
}

}  // namespace

std::vector<Command> all_commands() {
  return {train_command(),        sample_command(),     eval_command(),
          export_command(),       ckpt_ls_command(),    ckpt_show_command(),
          ckpt_verify_command(),  ckpt_diff_command(),  ckpt_average_command(),
          ckpt_convert_command(), ckpt_watch_command(), bench_train_command(),
          bench_save_command(),   doctor_command()};
}

int run_program(int argc, const char* const* argv) {
  set_option_spelling([](std::string_view name) { return fmt::format("--{}", name); });
  survive_failed_writes();
  occupy_closed_streams();
  try {
    const int code = dispatch({argv + std::min(argc, 1), argv + argc});
    print("");  // reports a failure of any write that is still buffered
    return code;
  } catch (const Error& error) {
    return report_failure(error.what(), error.is_bad_input() ? kExitBadInput : kExitFailed);
  } catch (const std::bad_alloc&) {
    return report_failure("out of memory; use a smaller model, batch or input", kExitFailed);
  } catch (const std::filesystem::filesystem_error& error) {
    return report_failure(
        fmt::format("cannot use {}: {}", error.path1().string(), error.code().message()),
        kExitFailed);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::broken_pipe) return kExitSignalBase + SIGPIPE;
    return report_failure(error.what(), kExitFailed);
  } catch (const std::exception& error) {
    return report_failure(error.what(), kExitFailed);
  }
}

}  // namespace cairnn::cli
