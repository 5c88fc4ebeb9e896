#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "cairnn/lm/sample.h"
#include "cairnn/text/lines.h"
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

/// The text without the characters that `unknown` skips. Subwords take any text.
std::string known_text(const std::string& typed, const std::string& subject,
                       const text::Vocabulary& vocabulary, text::Unknown unknown) {
  const std::vector<std::int32_t> ids = vocabulary.encode(typed, subject, unknown);
  std::string known = vocabulary.subword_model().empty() ? vocabulary.decode(ids) : typed;
  if (known != typed)
    note(fmt::format("skipped the characters of {} that the model lacks", subject));
  return known;
}

/// A default is not the user's doing, so it loses unknown characters.
std::string text_of_flag(const Arguments& arguments, std::string_view name,
                         const text::Vocabulary& vocabulary) {
  const text::Unknown unknown = unknown_rule(arguments);
  return known_text(arguments.text(name), fmt::format("--{}", name), vocabulary,
                    arguments.given(name) ? unknown : text::Unknown::skip);
}

bool has_examples(const lm::TrainedModel& model) {
  return *model.settings().examples != text::Examples::none;
}

void score_example(const Arguments& arguments, const lm::TrainedModel& model,
                   const Session& session) {
  const std::string example = text_of_flag(arguments, "example_text", model.vocabulary());
  const std::vector<std::int32_t> ids = model.vocabulary().encode(example);
  if (ids.size() < (has_examples(model) ? 1 : 2)) {
    const bool has_subwords = !model.vocabulary().subword_model().empty();
    throw InputError(fmt::format("--example_text needs at least {} of the model's vocabulary",
                                 has_examples(model) ? "1 character"
                                 : has_subwords      ? "2 subwords"
                                                     : "2 characters"));
  }
  if (const std::string read = model.vocabulary().decode(ids); read != example)
    warn(fmt::format("the tokenizer is not lossless, so the text that is scored is \"{}\"", read));
  const lm::Score score = lm::score(session, ids);
  if (arguments.on("json")) {
    nlohmann::ordered_json result = score_json(score, model);
    result["text"] = example;
    print_json(result);
  } else {
    print(fmt::format("Example text is: {}\nPerplexity is: {:.6f}\n", example, score.perplexity()));
  }
}

std::vector<std::string> read_prompts(const Arguments& arguments, const lm::TrainedModel& model) {
  const text::Vocabulary& vocabulary = model.vocabulary();
  if (!arguments.given("prompts")) {
    if (arguments.given("start_text")) return {text_of_flag(arguments, "start_text", vocabulary)};
    if (has_examples(model)) return {""};
    return {vocabulary.subword_model().empty() ? vocabulary.decode(lm::default_start(vocabulary))
                                               : std::string(lm::kDefaultStartText)};
  }
  if (arguments.given("start_text"))
    throw InputError("--prompts replaces --start_text; give only one of them");
  const std::string file = arguments.required("prompts");
  const text::Unknown unknown = unknown_rule(arguments);
  std::vector<std::string> prompts;
  std::int64_t number = 0;
  for (const std::string& line : text::read_lines(file, arguments.required("encoding"))) {
    ++number;
    if (text::trimmed(line).empty()) continue;
    prompts.push_back(
        known_text(line, fmt::format("{}, line {},", file, number), vocabulary, unknown));
  }
  if (prompts.empty())
    throw InputError(fmt::format("--prompts {} is empty; give it a prompt a line", file));
  return prompts;
}

/// Makes `each` samples of each prompt, a bounded number at a time, and hands them on in order.
void for_each_sample(const Session& session, const std::vector<std::string>& prompts,
                     std::int64_t each, const lm::GenerationOptions& options,
                     const std::function<void(const lm::Prompt&, const std::string&)>& take) {
  constexpr std::int64_t kAtOnce = 1 << 14;
  const std::int64_t count = std::ssize(prompts) * each;
  for (std::int64_t next = 0; next < count;) {
    // A last one is not left alone, since a batch of one rounds differently.
    std::vector<lm::Prompt> some(count - next <= kAtOnce + 1 ? count - next : kAtOnce);
    for (lm::Prompt& prompt : some) {
      prompt = {prompts[next / each], static_cast<std::uint64_t>(next)};
      ++next;
    }
    const std::vector<std::string> samples = lm::generate(session, some, options);
    for (std::size_t k = 0; k < some.size(); ++k) take(some[k], samples[k]);
  }
}

void stream_sample(const Session& session, const lm::Prompt& prompt,
                   const lm::GenerationOptions& options) {
  std::size_t printed = 0;
  const auto print_new = [&](std::string_view so_far) {
    print(so_far.substr(std::exchange(printed, so_far.size())));
  };
  print_new(lm::generate(session, {&prompt, 1}, options, print_new)[0] + '\n');
}

void generate_text(const Arguments& arguments, const lm::TrainedModel& model,
                   const Session& session, const lm::SamplingOptions& sampling) {
  constexpr std::int64_t kMostSamples = 1'000'000'000;
  lm::GenerationOptions options{.sampling = sampling, .stop = arguments.all("stop")};
  if (arguments.given("length")) options.length = arguments.integer("length");
  const std::int64_t each = arguments.integer("num_samples", 1, kMostSamples);
  const std::vector<std::string> prompts = read_prompts(arguments, model);
  if (arguments.on("json")) {
    auto samples = nlohmann::ordered_json::array();
    for_each_sample(session, prompts, each, options, [&](const auto& prompt, const auto& text) {
      samples.push_back({{"prompt", prompt.text}, {"text", text}});
    });
    nlohmann::ordered_json result = {{"text", samples[0]["text"]},
                                     {"seed", sampling.seed},
                                     {"model", model.checkpoint().string()}};
    result["samples"] = std::move(samples);
    return print_json(result);
  }
  if (prompts.size() == 1 && each == 1) return stream_sample(session, {prompts[0]}, options);
  const bool are_lines = *model.settings().examples == text::Examples::lines ||
                         std::ranges::count(options.stop, "\n") > 0;
  for_each_sample(session, prompts, each, options, [&](const auto& prompt, const auto& text) {
    print_line(are_lines || prompt.number == 0 ? text : "-----\n" + text);
  });
}

int run_sample(const Arguments& arguments) {
  const lm::SamplingOptions options = sampling_options(arguments);
  const lm::Settings settings = device_settings(arguments);
  if (arguments.given("example_text") && !arguments.on("evaluate")) {
    warn("--example_text is used only with --evaluate");
  }
  for (const char* name : {"num_samples", "prompts", "stop"}) {
    if (!arguments.given(name) || !arguments.on("evaluate")) continue;
    throw InputError(
        fmt::format("--evaluate generates nothing, so it cannot take --{}; to score many "
                    "texts, use 'cairnn eval --per_line'",
                    name));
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
      {"prompts", "FILE", "continue each line of this file instead"},
      {"encoding", "NAME", "of that file", "utf-8"},
      {"num_samples", "N", "samples to make of each prompt", "1"},
      {"length", "N",
       "characters to generate; an example may have up to 10,000 unless this is given", "100"},
      {"stop", "TEXT", "end a sample before this text; repeatable", "", "", /*is_list=*/true},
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
              "It streams the start text, --length characters and a newline, as UTF-8. A model of "
              "examples starts from nothing, and stops at the example's end. It uses the "
              "run's best checkpoint, or its latest if there is none.",
          // One character at a time gives a GPU little to do, and training may have filled it.
          .flags = with_device_flags(flags, "cpu"),
          .examples =
              {R"(cairnn sample --init_dir output --start_text "To be" --length 500)",
               "cairnn sample --init_dir output --temperature 0.7 --top_p 0.95 --seed 1",
               R"(cairnn sample --init_dir output --prompts openings.txt --num_samples 5 --stop .)",
               R"(cairnn sample --init_dir output --evaluate --example_text "To be")"},
          .run = run_sample};
}

}  // namespace cairnn::cli
