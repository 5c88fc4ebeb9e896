#include <fmt/core.h>

#include <cstdio>
#include <system_error>

#include "cairnn/lm/train.h"
#include "cli/command.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

std::string result_line(const lm::RunResult& result) {
  // A run that is diverging would fill lines with digits.
  const auto part = [](const char* name, const std::optional<double>& x) {
    if (!x) return std::string();
    return fmt::format(fmt::runtime(*x < 1e7 ? "; {} {:.4f}" : "; {} {:.4e}"), name, *x);
  };
  const auto bits = [&](const std::optional<double>& x) {
    return x && *result.settings.tokenizer != "chars"
               ? fmt::format(" ({:.4f} bits a character)", *x)
               : "";
  };
  return fmt::format("{} at step {}{}{}{}{}\n", result.finished ? "finished" : "stopped",
                     result.step, part("best validation perplexity", result.best_valid_ppl),
                     bits(result.best_valid_bpc), part("test perplexity", result.test_ppl),
                     bits(result.test_bpc));
}

int run_train(const Arguments& arguments) {
  bool json = false;
  const lm::Settings settings = read_settings(arguments, &json);
  return run_as_replicas(arguments, {"cairnn", "train"}, settings, [&](Control& control) {
    const lm::RunResult result = lm::train_model(settings, {}, &control);
    try {
      if (control.rank() == 0) print(json ? result.to_json() : result_line(result));
    } catch (const std::system_error&) {
      // A hang-up has taken the terminal or the pipe along. The exit code still tells of the stop.
      if (result.signal == 0) throw;
      std::clearerr(stdout);
    }
    return result.signal == 0 ? kExitDone : kExitSignalBase + result.signal;
  });
}

}  // namespace

Command train_command() {
  std::vector<Flag> flags = setting_flags();
  flags.insert(flags.end(), {json_flag("Other"), config_flag()});
  return {
      .name = "train",
      .summary = "train or continue a language model",
      .details =
          "Running the same command again resumes the run. SIGINT, SIGTERM, SIGHUP and SIGXCPU "
          "save a checkpoint and stop; SIGUSR1 and SIGUSR2 save one and go on.",
      .flags = flags,
      .examples =
          {"cairnn train --data_file input.txt --num_epochs 10",
           "cairnn train --data_file input.txt --output_dir big --hidden_size 512 --dropout 0.2",
           "cairnn train --data_file books/ --valid_file held_out.txt --tokenizer bpe:4000",
           "cairnn train --data_file names.txt --examples lines",
           "cairnn train --init_dir output --num_epochs 5",
           "cairnn train --init_model output --data_file poems.txt --output_dir poems",
           "mpirun -n 4 cairnn train --data_file input.txt --batch_size 128"},
      .run = run_train};
}

}  // namespace cairnn::cli
