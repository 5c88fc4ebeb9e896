#include "cairnn/lm/train.h"

#include <nlohmann/json.hpp>

#include "cairnn/core/phrase.h"
#include "data/text_batches.h"
#include "file_errors.h"
#include "run/run_keeper.h"
#include "settings/rules.h"
#include "train/signals.h"
#include "train/state/record.h"

namespace cairnn::lm {
namespace {

/// Gives the other replicas the settings and the vocabulary that rank 0 has found.
void share_start(const Settings& asked, RunStart& start, const train::ReplicaGroup& replicas) {
  std::string settings = file_text(settings_json(start.settings, 0));
  std::string vocabulary = start.vocabulary ? start.vocabulary->to_json() : "";
  replicas.broadcast(settings);
  replicas.broadcast(vocabulary);
  if (replicas.is_root()) return;
  const Settings roots = read_saved_settings(nlohmann::json::parse(settings), "replica 0");
  start.settings = resolve_settings(asked, &roots);
  start.settings.num_epochs = roots.num_epochs;
  start.settings.model = roots.model;
  if (vocabulary.empty()) return;
  start.vocabulary = text::Vocabulary::from_json(vocabulary, "the vocabulary of replica 0",
                                                 text::unit_of(*roots.encoding));
}

text::Corpus load_shared_corpus(const RunStart& start, const train::ReplicaGroup& replicas,
                                bool handle_signals) {
  const Settings& settings = start.settings;
  const std::string& file = *settings.data_file;
  text::Corpus corpus;
  replicas.together([&] {
    text::CorpusOptions options = corpus_options(settings);
    if (start.vocabulary) options.vocabulary = &*start.vocabulary;
    require_data_file(settings);
    // A pipe may never end. And the signal that stops us may stop its writer too, so that a
    // checkpoint would tie the run to a part of the corpus.
    std::optional<train::ExitOnStopSignal> while_reading;
    if (std::error_code unknown; handle_signals && !std::filesystem::is_regular_file(file, unknown))
      while_reading.emplace();
    corpus = text::Corpus::load(file, options);
    if (text::split_corpus(corpus.size(), *settings.train_frac, 0).train.size < 2) {
      throw InputError(phrase(
          "{} is too short: its {} characters leave fewer than 2 to train on with `train_frac` {}",
          file, corpus.size(), *settings.train_frac));
    }
  });
  replicas.require_same(corpus.fingerprint(),
                        spelled("read different corpora; give every host the same `data_file`"));
  nlohmann::ordered_json shared = settings_json(settings, 0);
  shared.erase("data_file");
  replicas.require_same(shared.dump() + settings.text("max_steps"),
                        "were given different settings; start them all with one command");
  return corpus;
}

void describe_run(const RunStart& start, const text::Corpus& corpus, const text::Splits& splits,
                  const train::Learner& learner, logs::Console& console) {
  const Settings& settings = start.settings;
  for (const std::string& notice : start.notices) console.info(notice);
  if (!start.changes.empty()) console.info("changed: " + describe_changes(start.changes));
  const std::int32_t vocab_size = corpus.vocabulary().size();
  console.info(fmt::format(
      "{}: {} characters, {} in the vocabulary; {} to train, {} to validate, {} to test",
      *settings.data_file, corpus.size(), vocab_size, splits.train.size, splits.valid.size,
      splits.test.size));
  if (start.vocabulary && vocab_size > start.vocabulary->size()) {
    console.info(fmt::format("the vocabulary grows by {} new characters",
                             vocab_size - start.vocabulary->size()));
  }
  if (splits.valid.size < 2) {
    console.info("no validation text: skipping validation, so the latest model counts as the best");
    if (*settings.patience > 0 || *settings.lr_schedule == Schedule::plateau) {
      console.warn(
          spelled("`patience` and `lr_schedule` plateau have no effect without validation; raise "
                  "`valid_frac`"));
    }
  }
  if (splits.test.size < 2) console.info("no test text: skipping the final test");
  const int replicas = learner.replicas().size();
  console.info(fmt::format(
      "{} {}x{}, {} parameters; batch {} x {}{}", settings.text("model"), *settings.num_layers,
      *settings.hidden_size, learner.layout().parameter_count(), *settings.batch_size,
      *settings.num_unrollings, replicas > 1 ? fmt::format(" over {} replicas", replicas) : ""));
}

void show_debug(const Settings& settings, const text::Corpus& corpus, text::Range split,
                logs::Console& console) {
  const text::Vocabulary& vocabulary = corpus.vocabulary();
  console.info("settings: " + settings_json(settings, vocabulary.size())
                                  .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  std::vector<std::int32_t> first(std::min<std::int64_t>(corpus.size(), 10));
  corpus.read(0, first);
  console.sample("first 10 characters", vocabulary.decode(first));
  const std::int64_t steps = *settings.num_unrollings;
  data::TrainingBatches two(data::ids_of(corpus, split), vocabulary.size(), 2 * steps,
                            *settings.batch_size);
  for (std::int64_t batch = 0; batch < 2; ++batch) {
    for (std::int64_t stream = 0; stream < *settings.batch_size; ++stream) {
      console.sample(fmt::format("batch {}, stream {}", batch, stream),
                     vocabulary.decode(two.window(stream).subspan(batch * steps, steps + 1)));
    }
  }
  console.info("vocabulary: " + nlohmann::ordered_json::parse(vocabulary.to_json()).dump());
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
    start = find_start(asked, console);
    explain_start(start, console);
  });
  share_start(asked, start, replicas);
  const Settings& settings = start.settings;
  const text::Corpus corpus = load_shared_corpus(start, replicas, host.handle_signals);
  replicas.on_root([&] { accept_corpus(start, corpus); });
  if (replicas.any(start.finished.has_value())) {
    console.info(phrase("the run in {0} is already finished; to train on, use `init_dir` {0}",
                        *settings.output_dir));
    return start.finished.value_or(RunResult());
  }

  device = open_chosen_device(settings, console, control);
  train::keep_tuning(*device, replicas, start.checkpoint ? &*start.checkpoint : nullptr);
  const std::int32_t vocab_size = corpus.vocabulary().size();
  replicas.together([&] { check_host_memory(settings, vocab_size, device->is_host()); });

  const text::Splits splits =
      text::split_corpus(corpus.size(), *settings.train_frac, *settings.valid_frac);
  const CharModel model(settings, vocab_size);
  data::TrainingBatches training(data::ids_of(corpus, splits.train), vocab_size,
                                 *settings.num_unrollings, *settings.batch_size);
  std::optional<data::ScoringBatches> validation;
  if (splits.valid.size >= 2) {
    validation.emplace(data::ids_of(corpus, splits.valid),
                       data::ScoringBatches::validation_streams(splits.valid.size));
  }
  RunKeeper keeper(start, corpus, *device, console);
  TrainerOptions options = trainer_options(settings, host);
  if (replicas.is_root()) options.host.observers.insert(options.host.observers.begin(), &keeper);
  TrainResult outcome;
  {
    train::TrainingLoop loop(*device, replicas, model, training,
                             validation ? &*validation : nullptr, options, console);
    train::Extras extras;
    replicas.on_root([&] {
      extras = keeper.prepare(loop);
      describe_run(start, corpus, splits, loop.learner(), console);
      if (*settings.debug) show_debug(settings, corpus, splits.train, console);
    });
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
