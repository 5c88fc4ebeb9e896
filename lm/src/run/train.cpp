#include "cairnn/lm/train.h"

#include <nlohmann/json.hpp>

#include "cairnn/core/phrase.h"
#include "data/data_files.h"
#include "file_errors.h"
#include "import/native.h"
#include "run/run_keeper.h"
#include "run/run_notes.h"
#include "settings/rules.h"
#include "settings/tokenizer_choice.h"
#include "train/signals.h"
#include "train/state/record.h"

namespace cairnn::lm {
namespace {

/// Gives the other replicas the vocabulary that rank 0 has, if any.
void share_vocabulary(std::optional<text::Vocabulary>& vocabulary, const Settings& settings,
                      const train::ReplicaGroup& replicas) {
  std::string bytes;
  if (vocabulary)
    bytes = has_subwords(settings) ? vocabulary->subword_model() : vocabulary->to_json();
  replicas.broadcast(bytes);
  if (replicas.is_root() || bytes.empty()) return;
  vocabulary = parse_vocabulary(bytes, "the vocabulary of replica 0", settings);
}

/// Gives the other replicas the settings and the vocabulary that rank 0 has found.
void share_start(const Settings& asked, RunStart& start, const train::ReplicaGroup& replicas) {
  std::string settings = file_text(settings_json(start.settings, 0));
  replicas.broadcast(settings);
  if (!replicas.is_root()) {
    const Settings roots = read_saved_settings(nlohmann::json::parse(settings), "replica 0");
    start.settings = resolve_settings(asked, &roots);
    start.settings.num_epochs = roots.num_epochs;
    start.settings.model = roots.model;
    start.settings.tokenizer = roots.tokenizer;
  }
  share_vocabulary(start.vocabulary, start.settings, replicas);
}

SplitCorpus read_corpus(const RunStart& start, bool handle_signals, logs::Console& console) {
  const Settings& settings = start.settings;
  const std::vector<text::Files> parts = list_corpus(settings, console.warner());
  text::CorpusOptions options = corpus_options(settings);
  if (start.vocabulary && !has_subwords(settings)) options.vocabulary = &*start.vocabulary;
  // A pipe may never end. And the signal that stops us may stop its writer too, so that a
  // checkpoint would tie the run to a part of the corpus.
  std::optional<train::ExitOnStopSignal> while_reading;
  if (handle_signals && has_pipe(parts)) while_reading.emplace();
  SplitCorpus corpus(text::Corpus::load_parts(parts, options), Fractions::of(settings));
  if (corpus.train().predictions() > 0) return corpus;
  const text::Corpus::Part& data = corpus.corpus().parts().front();
  throw InputError(phrase(
      "{} is too short: its {} to train on with `train_frac` {}", settings.text("data_file"),
      data.examples.size > 0 ? fmt::format("examples, {} in all, leave none", data.examples.size)
                             : fmt::format("{} characters leave fewer than 2", data.text.size),
      *settings.train_frac));
}

SplitCorpus load_shared_corpus(RunStart& start, const train::ReplicaGroup& replicas,
                               bool handle_signals, logs::Console& console) {
  const Settings& settings = start.settings;
  std::optional<SplitCorpus> loaded;
  replicas.together([&] { loaded.emplace(read_corpus(start, handle_signals, console)); });
  SplitCorpus& corpus = loaded.value();
  replicas.require_same(corpus.corpus().fingerprint(),
                        spelled("read different corpora; give every host the same `data_file`"));
  nlohmann::ordered_json shared = settings_json(settings, 0);
  for (const char* path : {"data_file", "valid_file", "test_file"}) shared.erase(path);
  replicas.require_same(file_text(shared) + settings.text("max_steps"),
                        "were given different settings; start them all with one command");
  if (!has_subwords(settings)) return std::move(corpus);

  if (!start.vocabulary) {
    replicas.on_root([&] {
      const text::SubwordRecipe recipe = subword_recipe(settings).value();
      const std::u32string sample = corpus.tokenizer_sample(recipe.pieces);
      console.info(fmt::format("training the tokenizer {} on {} characters", *settings.tokenizer,
                               sample.size()));
      start.vocabulary = text::train_subwords(sample, recipe);
    });
    share_vocabulary(start.vocabulary, settings, replicas);
  }
  replicas.together([&] {
    corpus.encode({start.vocabulary.value(), *settings.examples}, console.warner());
    if (corpus.train().predictions() > 0) return;
    throw InputError(phrase("{} is too short: it leaves fewer than 2 subwords to train on",
                            settings.text("data_file")));
  });
  return std::move(corpus);
}

std::string how_to_resume(const Settings& settings, std::int64_t step) {
  std::string command = "the same command";
  const bool with_omission = *settings.overwrite || *settings.reset_decay;
  if (with_omission) command += " without";
  if (*settings.overwrite) command += *settings.reset_decay ? " `overwrite` and" : " `overwrite`";
  if (*settings.reset_decay) command += " `reset_decay`";
  if (settings.max_steps.given() && step >= *settings.max_steps) {
    command += with_omission ? ", and with a higher `max_steps` or none,"
                             : " with a higher `max_steps`, or none,";
  }
  return fmt::format("saved at step {}; {} resumes the run", step, spelled(command));
}

RunResult train_replica(const Settings& asked, const HostOptions& host, Control* control) {
  const train::ReplicaGroup replicas(control);
  if (*asked.replicas > 1 && replicas.size() == 1) {
    throw InputError(
        phrase("`replicas` is {}, but this process has joined no others", *asked.replicas));
  }
  logs::Console console = train::make_console(host, replicas.is_root());
  std::unique_ptr<Device> device;  // it must outlive the store in `start`
  RunStart start;
  replicas.on_root([&] {
    start = find_start(asked, replicas, host.handle_signals, console);
    explain_start(start, console);
  });
  share_start(asked, start, replicas);
  const Settings& settings = start.settings;
  const SplitCorpus corpus = load_shared_corpus(start, replicas, host.handle_signals, console);
  replicas.on_root([&] { accept_corpus(start, corpus.corpus()); });
  if (replicas.any(start.finished.has_value())) {
    console.info(phrase("the run in {0} is already finished; to train on, use `init_dir` {0}",
                        *settings.output_dir));
    if (start.store) start.store->manager().wait_for_mirror();
    return start.finished.value_or(RunResult());
  }

  device = open_chosen_device(settings, console, control);
  train::keep_tuning(*device, replicas, start.checkpoint ? &*start.checkpoint : nullptr);
  const std::int32_t vocab_size = corpus.vocabulary().size();
  replicas.together([&] { check_host_memory(settings, vocab_size, device->is_host()); });

  const CharModel model(settings, vocab_size, {corpus.vocabulary(), *settings.examples});
  const auto training = corpus.train().training_batches(
      *settings.num_unrollings, *settings.batch_size, static_cast<std::uint64_t>(*settings.seed));
  const auto validation =
      corpus.valid().predictions() > 0 ? corpus.valid().scoring_batches(Pace::fast) : nullptr;
  RunKeeper keeper(start, corpus, *device, replicas.size(), host.write_curves, console);
  TrainerOptions options = trainer_options(settings, host);
  if (replicas.is_root()) options.host.observers.insert(options.host.observers.begin(), &keeper);
  TrainResult outcome;
  {
    train::TrainingLoop loop(*device, replicas, model, *training, validation.get(), options,
                             console);
    train::Extras extras;
    replicas.on_root([&] {
      extras = keeper.prepare(loop);
      describe_run(start, corpus, loop.learner(), console);
      if (*settings.debug) show_debug(settings, corpus, console);
    });
    if (has_subwords(settings)) {
      extras.validation_metrics = {
          {"bpc", [&](const Metrics& all) {
             return corpus.valid().score_of(all.at(kLoss).value()).bits_per_character();
           }}};
    }
    loop.begin(start.store.get(), std::move(extras));
    try {
      outcome = loop.run();
    } catch (const SharedError&) {
      // A run that diverged has set aside checkpoints that its result may name.
      if (replicas.is_root()) keeper.refresh_result();
      throw;
    }
  }
  if (!replicas.is_root()) return {.signal = outcome.signal};
  RunResult result = keeper.conclude(
      outcome, [&] { return SignalScope::stop_signal() != 0 || train::wants_stop(host); });
  // A signal may also have cut the test short.
  result.signal = outcome.signal == 0 && outcome.finished && !result.finished
                      ? SignalScope::stop_signal()
                      : outcome.signal;
  if (!result.finished) console.info(how_to_resume(settings, outcome.step));
  start.store->manager().wait_for_mirror();
  return result;
}

}  // namespace

RunResult train_model(const Settings& settings, const HostOptions& host, Control* control) {
  // From the start, so that an early signal also ends in a checkpoint.
  std::optional<SignalScope> signals;
  if (host.handle_signals) signals.emplace();
  return with_file_errors([&] { return train_replica(checked(settings), host, control); });
}

}  // namespace cairnn::lm
