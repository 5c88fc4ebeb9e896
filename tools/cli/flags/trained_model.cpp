#include "cli/flags/trained_model.h"

#include <nlohmann/json.hpp>
#include <numbers>

#include "cairnn/core/error.h"
#include "cli/flags/values.h"
#include "cli/output.h"

namespace cairnn::cli {

std::vector<Flag> with_model_flags(const std::vector<Flag>& flags) {
  std::vector<Flag> all = {
      {"init_dir", "DIR", "the run folder, ours, tensorflow-char-rnn's or char-rnn-tensorflow's",
       "", "Model"},
      {"model_path", "PATH", "a checkpoint to use in place of the run's best", "", "Model"},
      {"vocab_file", "FILE", "JSON or a pickle that numbers the characters of a foreign model", "",
       "Model"},
      {"init_map", "SRC=DST", "map a name or scope of a foreign model to ours; repeatable", "",
       "Model", /*is_list=*/true},
      {"unknown", "error|skip", "what to do with a character that the model lacks", "error",
       "Model"}};
  all.insert(all.end(), flags.begin(), flags.end());
  return all;
}

lm::ModelRequest model_request(const Arguments& arguments) {
  lm::ModelRequest request{.run = arguments.text("init_dir"),
                           .checkpoint = arguments.text("model_path"),
                           .vocab_file = arguments.text("vocab_file"),
                           .warn = [](const std::string& text) { warn(text); }};
  if (request.run.empty() && request.checkpoint.empty()) {
    // tensorflow-char-rnn's default is the current folder.
    if (!std::filesystem::exists("result.json")) {
      throw InputError("name a run with --init_dir, or a checkpoint with --model_path");
    }
    request.run = ".";
  }
  for (const std::string& pair : arguments.all("init_map")) {
    request.name_map.push_back(parse_name_pair("--init_map", pair));
  }
  return request;
}

text::Unknown unknown_rule(const Arguments& arguments) {
  return arguments.choice("unknown", {"error", "skip"}) == "skip" ? text::Unknown::skip
                                                                  : text::Unknown::refuse;
}

nlohmann::ordered_json score_json(const train::Score& score, const std::filesystem::path& model) {
  return {{"loss", score.loss()},
          {"ppl", score.perplexity()},
          {"bpc", score.loss() / std::numbers::ln2},
          {"predictions", static_cast<std::int64_t>(score.predictions)},
          {"model", model.string()}};
}

}  // namespace cairnn::cli
