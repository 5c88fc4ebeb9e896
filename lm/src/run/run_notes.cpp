#include "run/run_notes.h"

#include <nlohmann/json.hpp>

#include "cairnn/core/phrase.h"
#include "data/example_batches.h"
#include "settings/tokenizer_choice.h"

namespace cairnn::lm {
namespace {

std::string describe_corpus(const Settings& settings, const SplitCorpus& corpus) {
  const auto by_split = [&](std::int64_t (CorpusSplit::*count)() const) {
    return fmt::format("{} to train, {} to validate, {} to test", (corpus.train().*count)(),
                       (corpus.valid().*count)(), (corpus.test().*count)());
  };
  std::string text = fmt::format(
      "{}: {} characters", settings.text("data_file"),
      corpus.train().characters() + corpus.valid().characters() + corpus.test().characters());
  if (has_subwords(settings)) text += fmt::format(" in {} subwords", corpus.corpus().size());
  text += fmt::format(", {} in the vocabulary; ", corpus.vocabulary().size());
  if (!corpus.train().has_examples()) return text + by_split(&CorpusSplit::size);
  return fmt::format("{}of its {}, {}", text, settings.text("examples"),
                     by_split(&CorpusSplit::example_count));
}

/// What each stream reads in the first `steps` time steps, and one more id for the last target.
std::vector<std::vector<std::int32_t>> first_windows(const Settings& settings,
                                                     const SplitCorpus& corpus,
                                                     std::int64_t steps) {
  const std::int64_t streams = *settings.batch_size;
  std::vector<std::vector<std::int32_t>> windows(streams);
  if (!corpus.train().has_examples()) {
    data::TrainingBatches batches(corpus.train().ids(), corpus.vocabulary().size(), steps, streams);
    for (std::int64_t k = 0; k < streams; ++k)
      std::ranges::copy(batches.window(k), std::back_inserter(windows[k]));
    return windows;
  }
  ExampleBatches batches(corpus.train(), *settings.num_unrollings, streams, *settings.seed);
  batches.start_epoch();
  std::vector<std::int32_t> inputs(*settings.num_unrollings * streams), others(inputs.size());
  const std::array<Tensor, 3> host{{{inputs.data()}, {others.data()}, {others.data()}}};
  while (std::ssize(windows[0]) <= steps) {
    batches.fill({0, streams}, host);
    for (std::size_t k = 0; k < inputs.size(); ++k) windows[k % streams].push_back(inputs[k]);
  }
  return windows;
}

}  // namespace

void describe_run(const RunStart& start, const SplitCorpus& corpus, const train::Learner& learner,
                  logs::Console& console) {
  const Settings& settings = start.settings;
  for (const std::string& notice : start.notices) console.info(notice);
  if (!start.changes.empty()) console.info("changed: " + describe_changes(start.changes));
  console.info(describe_corpus(settings, corpus));
  const std::int32_t vocab_size = corpus.vocabulary().size();
  if (start.vocabulary && vocab_size > start.vocabulary->size()) {
    console.info(fmt::format("the vocabulary grows by {} new characters",
                             vocab_size - start.vocabulary->size()));
  }
  if (const auto recipe = subword_recipe(settings); recipe && vocab_size < recipe->pieces) {
    console.info(fmt::format("the text gave the tokenizer only {} of its {} pieces", vocab_size,
                             recipe->pieces));
  }
  if (corpus.valid().predictions() == 0) {
    console.info("no validation text: skipping validation, so the latest model counts as the best");
    if (!settings.test_file->empty() && settings.valid_file->empty() &&
        !settings.valid_frac.given())
      console.warn(spelled(
          "`test_file` replaces both fractions; to validate, add `valid_frac` or `valid_file`"));
    if (*settings.patience > 0 || *settings.lr_schedule == Schedule::plateau) {
      console.warn(
          phrase("`patience` and `lr_schedule` plateau have no effect without validation; {}",
                 spelled(settings.valid_file->empty() ? "raise `valid_frac`"
                                                      : "give `valid_file` more text")));
    }
  }
  if (corpus.test().predictions() == 0) console.info("no test text: skipping the final test");
  const int replicas = learner.replicas().size();
  console.info(fmt::format(
      "{} {}x{}, {} parameters; batch {} x {}{}", settings.text("model"), *settings.num_layers,
      *settings.hidden_size, learner.layout().parameter_count(), *settings.batch_size,
      *settings.num_unrollings, replicas > 1 ? fmt::format(" over {} replicas", replicas) : ""));
}

void show_debug(const Settings& settings, const SplitCorpus& corpus, logs::Console& console) {
  const text::Vocabulary& vocabulary = corpus.vocabulary();
  console.info("settings: " + settings_json(settings, vocabulary.size())
                                  .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  std::vector<std::int32_t> first(std::min<std::int64_t>(corpus.corpus().size(), 10));
  corpus.corpus().read(0, first);
  console.sample(has_subwords(settings) ? "first 10 subwords" : "first 10 characters",
                 vocabulary.decode(first));
  const std::int64_t steps = *settings.num_unrollings;
  const auto windows = first_windows(settings, corpus, 2 * steps);
  for (std::int64_t batch = 0; batch < 2; ++batch) {
    for (std::int64_t stream = 0; stream < *settings.batch_size; ++stream) {
      console.sample(
          fmt::format("batch {}, stream {}", batch, stream),
          vocabulary.decode(std::span(windows[stream]).subspan(batch * steps, steps + 1)));
    }
  }
  console.info("vocabulary: " + nlohmann::ordered_json::parse(vocabulary.to_json()).dump());
}

}  // namespace cairnn::lm
