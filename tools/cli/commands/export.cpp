#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

int run_export(const Arguments& arguments) {
  arguments.choice("to", {"pytorch"});
  const std::string folder = arguments.required("output");
  const lm::TrainedModel model(model_source(arguments));
  model.export_to_pytorch(folder);
  if (arguments.on("json")) {
    print_json({{"model", model.checkpoint().string()}, {"output", folder}});
  } else {
    note(fmt::format("exported {} to {}", model.checkpoint().string(), folder));
  }
  return kExitDone;
}

}  // namespace

Command export_command() {
  std::vector<Flag> flags = with_model_flags({{"to", "pytorch", "the framework", "pytorch"},
                                              {"output", "DIR", "the folder to write"},
                                              json_flag()});
  std::erase_if(flags, [](const Flag& flag) { return flag.name == "unknown"; });
  return {.name = "export",
          .summary = "write a model that stock PyTorch modules load",
          .details =
              "Writes model.safetensors, vocab.json and config.json from a run's best checkpoint, "
              "with its averaged weights if it has them. The names are embedding.weight, "
              "rnn.weight_ih_l0 and so on, output.weight and output.bias.",
          .flags = flags,
          .examples = {"cairnn export --init_dir output --to pytorch --output exported"},
          .run = run_export};
}

}  // namespace cairnn::cli
