#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "cairnn/lm/sample.h"
#include "cairnn/text/values.h"
#include "cli/command.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

lm::SamplingOptions sampling_options(const Arguments& arguments) {
  const double temperature = arguments.number("temperature");
  const std::int64_t seed = arguments.integer("seed", -1);
  return {.temperature = arguments.on("max_prob") ? 0 : temperature,
          .top_k = arguments.integer("top_k"),
          .top_p = text::parse_number("--top_p", arguments.text("top_p"),
                                      {.max = 1, .excludes_min = true}),
          .seed = seed < 0 ? std::random_device()() : static_cast<std::uint64_t>(seed)};
}

/// The ids of a flag's text. A default is not the user's doing, so it loses unknown characters.
std::vector<std::int32_t> ids_of_flag(const Arguments& arguments, std::string_view name,
                                      const text::Vocabulary& vocabulary) {
  const std::string typed = arguments.text(name);
  const text::Unknown unknown = unknown_rule(arguments);
  std::vector<std::int32_t> ids = vocabulary.encode(
      typed, fmt::format("--{}", name), arguments.given(name) ? unknown : text::Unknown::skip);
  if (vocabulary.decode(ids) != typed) {
    note(fmt::format("skipped the characters of --{} that the model lacks", name));
  }
  return ids;
}

void score_example(const Arguments& arguments, const lm::TrainedModel& model,
                   const Session& session) {
  const std::vector<std::int32_t> ids = ids_of_flag(arguments, "example_text", model.vocabulary());
  if (ids.size() < 2) {
    throw InputError("--example_text needs at least 2 characters of the model's vocabulary");
  }
  const lm::Score score = lm::score(session, ids);
  const std::string example = model.vocabulary().decode(ids);
  if (arguments.on("json")) {
    nlohmann::ordered_json result = score_json(score, model);
    result["text"] = example;
    print_json(result);
  } else {
    print(fmt::format("Example text is: {}\nPerplexity is: {:.6f}\n", example, score.perplexity()));
  }
}

void generate_text(const Arguments& arguments, const lm::TrainedModel& model,
                   const Session& session, const lm::SamplingOptions& options) {
  const std::int64_t length = arguments.integer("length");
  const bool json = arguments.on("json");
  const std::vector<std::int32_t> start =
      arguments.given("start_text") ? ids_of_flag(arguments, "start_text", model.vocabulary())
                                    : lm::default_start(model.vocabulary());
  lm::Sampler sampler(session, options);
  sampler.feed(start);

  std::string unprinted = model.vocabulary().decode(start);
  for (std::int64_t i = 0; i < length; ++i) {
    const std::int32_t id = sampler.next();
    unprinted += model.vocabulary().decode({&id, 1});
    if (!json) print(std::exchange(unprinted, {}));
  }
  if (json) {
    print_json(
        {{"text", unprinted}, {"seed", options.seed}, {"model", model.checkpoint().string()}});
  } else {
    print_line(unprinted);
  }
}

int run_sample(const Arguments& arguments) {
  const lm::SamplingOptions options = sampling_options(arguments);
  const lm::Settings settings = device_settings(arguments);
  if (arguments.given("example_text") && !arguments.on("evaluate")) {
    warn("--example_text is used only with --evaluate");
  }
  const lm::TrainedModel model(model_source(arguments));
  if (arguments.on("debug")) {
    note("model: " + model.checkpoint().string());
    note(fmt::format("seed: {}", options.seed));
    auto recorded = nlohmann::ordered_json::parse(model.settings().to_json());
    recorded["vocab_size"] = model.vocabulary().size();
    note("settings: " + recorded.dump());
    note("vocabulary: " + nlohmann::ordered_json::parse(model.vocabulary().to_json()).dump());
  }
  const std::unique_ptr<Device> device = open_chosen_device(settings);
  const std::size_t known = device->warnings().size();
  const Session session = model.session(*device);
  arguments.on("evaluate") ? score_example(arguments, model, session)
                           : generate_text(arguments, model, session, options);
  const std::vector<std::string> warnings = device->warnings();
  for (std::size_t i = known; i < warnings.size(); ++i) warn(warnings[i]);
  return kExitDone;
}

}  // namespace

Command sample_command() {
  const std::vector<Flag> flags = with_model_flags({
      {"start_text", "TEXT", "the text to continue", std::string(lm::kDefaultStartText)},
      {"length", "N", "characters to generate", "100"},
      {"temperature", "X", "lower is tamer, and 0 always takes the likeliest character", "1"},
      {"max_prob", "", "the same as --temperature 0"},
      {"top_k", "K", "draw from the K likeliest characters; 0 is all", "0"},
      {"top_p", "P", "draw from the fewest likeliest whose probabilities reach P", "1"},
      {"seed", "N", "makes the sample repeatable; -1 is random", "-1"},
      {"evaluate", "", "print the perplexity of --example_text instead"},
      {"example_text", "TEXT", "the text to score", "The meaning of life is 42."},
      {"debug", "", "print the checkpoint, the seed, the settings and the vocabulary"},
      json_flag(),
  });
  return {.name = "sample",
          .summary = "generate text",
          .details =
              "It streams the start text, --length characters and a newline, as UTF-8. It uses the "
              "run's best checkpoint, or its latest if there is none.",
          // One character at a time gives a GPU little to do, and training may have filled it.
          .flags = with_device_flags(flags, "cpu"),
          .examples = {R"(cairnn sample --init_dir output --start_text "To be" --length 500)",
                       "cairnn sample --init_dir output --temperature 0.7 --top_p 0.95 --seed 1",
                       R"(cairnn sample --init_dir output --evaluate --example_text "To be")"},
          .run = run_sample};
}

}  // namespace cairnn::cli
