#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

int run_export(const Arguments& arguments) {
  const std::string format = arguments.choice("to", {"pytorch", "onnx"});
  const std::string folder = arguments.required("output");
  const lm::TrainedModel model(model_source(arguments));
  format == "onnx" ? model.export_to_onnx(folder) : model.export_to_pytorch(folder);
  if (arguments.on("json")) {
    print_json({{"model", model.checkpoint().string()}, {"output", folder}});
  } else {
    note(fmt::format("exported {} to {}", model.checkpoint().string(), folder));
  }
  return kExitDone;
}

}  // namespace

Command export_command() {
  std::vector<Flag> flags = with_model_flags({{"to", "FORMAT", "pytorch or onnx", "pytorch"},
                                              {"output", "DIR", "the folder to write"},
                                              json_flag()});
  std::erase_if(flags, [](const Flag& flag) { return flag.name == "unknown"; });
  return {
      .name = "export",
      .summary = "write a model for stock PyTorch modules, or as ONNX",
      .details =
          "Takes a run's best checkpoint, with its averaged weights if it has them. For pytorch it "
          "writes model.safetensors, vocab.json and config.json; the names are embedding.weight, "
          "rnn.weight_ih_l0 and so on, output.weight and output.bias. For onnx it writes "
          "model.onnx and vocab.json; the inputs are ids [steps, batch], h and for an LSTM c, and "
          "the outputs are logits, h_out and c_out. A model of subwords adds tokenizer.model.",
      .flags = flags,
      .examples = {"cairnn export --init_dir output --to pytorch --output exported",
                   "cairnn export --init_dir output --to onnx --output served"},
      .run = run_export};
}

}  // namespace cairnn::cli
