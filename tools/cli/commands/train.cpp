#include <fmt/core.h>

#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <system_error>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/replica_main.h"
#include "cli/train_options.h"
#include "cli/train_run.h"
#include "data/text_batches.h"
#include "train/signals.h"
#include "train/state/tuning.h"

namespace cairnn::cli {
namespace {

/// What every replica needs of rank 0's start.
struct Briefing {
  TrainSettings settings;
  std::optional<text::Vocabulary> vocabulary;
};

Briefing brief_replicas(const TrainSettings& asked, const TrainStart& start,
                        const train::ReplicaGroup& replicas) {
  const auto from_root = [&](std::string text) {
    replicas.broadcast(text);
    return text;
  };
  const std::string settings = from_root(settings_text(start.settings, 0));
  const std::string vocabulary = from_root(start.vocabulary ? start.vocabulary->to_json() : "");
  Briefing briefing{start.settings, start.vocabulary};
  if (replicas.is_root()) return briefing;
  const TrainSettings roots = parse_saved_settings(settings, "the settings of replica 0");
  briefing.settings = resolve_settings(asked, &roots);
  briefing.settings.num_epochs = roots.num_epochs;
  briefing.settings.model = roots.model;
  if (!vocabulary.empty()) {
    briefing.vocabulary = text::Vocabulary::from_json(vocabulary, "the vocabulary of replica 0",
                                                      text::unit_of(roots.encoding));
  }
  return briefing;
}

text::Corpus load_shared_corpus(const Briefing& briefing, const train::ReplicaGroup& replicas) {
  TrainSettings settings = briefing.settings;
  text::Corpus corpus;
  replicas.together([&] {
    text::CorpusOptions options = settings.corpus_options();
    if (briefing.vocabulary) options.vocabulary = &*briefing.vocabulary;
    settings.require_data_file();
    // A pipe may never end. And the signal that stops us may stop its writer too, so that a
    // checkpoint would tie the run to a part of the corpus.
    std::optional<train::ExitOnStopSignal> while_reading;
    if (std::error_code unknown; !std::filesystem::is_regular_file(settings.data_file, unknown))
      while_reading.emplace();
    corpus = text::Corpus::load(settings.data_file, options);
    if (text::split_corpus(corpus.size(), settings.train_frac, 0).train.size < 2) {
      throw InputError(fmt::format(
          "{} is too short: its {} characters leave fewer than 2 to train on with --train_frac {}",
          settings.data_file, corpus.size(), settings.train_frac));
    }
  });
  replicas.require_same(corpus.fingerprint(),
                        "read different corpora; give every host the same --data_file");
  settings.data_file.clear();
  replicas.require_same(
      settings_text(settings, 0) + std::to_string(settings.max_steps.value_or(-1)),
      "were given different settings; start them all with one command");
  return corpus;
}

void describe_run(const TrainStart& start, const text::Corpus& corpus, const text::Splits& splits,
                  const train::Learner& learner, logs::Console& console) {
  const TrainSettings& settings = start.settings;
  for (const std::string& notice : settings.notices) console.info(notice);
  if (!start.changes.empty()) console.info("changed: " + describe_changes(start.changes));
  const std::int32_t vocab_size = corpus.vocabulary().size();
  console.info(fmt::format(
      "{}: {} characters, {} in the vocabulary; {} to train, {} to validate, {} to test",
      settings.data_file, corpus.size(), vocab_size, splits.train.size, splits.valid.size,
      splits.test.size));
  if (start.vocabulary && vocab_size > start.vocabulary->size()) {
    console.info(fmt::format("the vocabulary grows by {} new characters",
                             vocab_size - start.vocabulary->size()));
  }
  if (splits.valid.size < 2) {
    console.info("no validation text: skipping validation, so the latest model counts as the best");
    if (settings.patience > 0 || settings.lr_schedule == "plateau") {
      console.warn(
          "--patience and --lr_schedule plateau have no effect without validation; raise "
          "--valid_frac");
    }
  }
  if (splits.test.size < 2) console.info("no test text: skipping the final test");
  const int replicas = learner.replicas().size();
  console.info(fmt::format(
      "{} {}x{}, {} parameters; batch {} x {}{}", settings.model, settings.num_layers,
      settings.hidden_size, learner.layout().parameter_count(), settings.batch_size,
      settings.num_unrollings, replicas > 1 ? fmt::format(" over {} replicas", replicas) : ""));
}

void show_debug(const TrainSettings& settings, const text::Corpus& corpus, text::Range train,
                logs::Console& console) {
  const text::Vocabulary& vocabulary = corpus.vocabulary();
  console.info("settings: " + settings_json(settings, vocabulary.size()).dump());
  std::vector<std::int32_t> first(std::min<std::int64_t>(corpus.size(), 10));
  corpus.read(0, first);
  console.sample("first 10 characters", vocabulary.decode(first));
  const std::int64_t steps = settings.num_unrollings;
  lm::TrainingBatches two(lm::ids_of(corpus, train), vocabulary.size(), 2 * steps,
                          settings.batch_size);
  for (std::int64_t batch = 0; batch < 2; ++batch) {
    for (std::int64_t stream = 0; stream < settings.batch_size; ++stream) {
      console.sample(fmt::format("batch {}, stream {}", batch, stream),
                     vocabulary.decode(two.window(stream).subspan(batch * steps, steps + 1)));
    }
  }
  console.info("vocabulary: " + nlohmann::ordered_json::parse(vocabulary.to_json()).dump());
}

std::string how_to_resume(const TrainSettings& settings, std::int64_t step) {
  std::string command = "the same command";
  const bool with_omission = settings.overwrite || settings.reset_decay;
  if (with_omission) command += " without";
  if (settings.overwrite) command += settings.reset_decay ? " --overwrite and" : " --overwrite";
  if (settings.reset_decay) command += " --reset_decay";
  if (settings.max_steps && step >= *settings.max_steps) {
    command += with_omission ? ", and with a higher --max_steps or none,"
                             : " with a higher --max_steps, or none,";
  }
  return fmt::format("saved at step {}; {} resumes the run", step, command);
}

void print_result(const TrainSettings& settings, const lm::RunResult& result) {
  if (settings.json) return print(result.to_json());
  std::string line =
      fmt::format("{} at step {}", result.finished ? "finished" : "stopped", result.step);
  if (result.best_valid_ppl) {
    line += "; best validation perplexity " + logs::format_perplexity(*result.best_valid_ppl);
  }
  if (result.test_ppl) line += "; test perplexity " + logs::format_perplexity(*result.test_ppl);
  print_line(line);
}

int train_replica(const TrainSettings& asked, Runtime& runtime,
                  const train::ReplicaGroup& replicas) {
  logs::Console console(replicas.is_root() ? STDERR_FILENO : -1);
  TrainStart start;
  replicas.together([&] {
    if (replicas.is_root()) start = find_start(asked, console);
  });
  const Briefing briefing = brief_replicas(asked, start, replicas);
  const TrainSettings& settings = briefing.settings;
  const text::Corpus corpus = load_shared_corpus(briefing, replicas);
  const auto is_finished = [&] {
    accept_corpus(start, corpus);
    if (!start.finished) return "";
    console.info(fmt::format("the run in {0} is already finished; to train on, use --init_dir {0}",
                             settings.output_dir));
    print_result(settings, *start.finished);
    return "finished";
  };
  if (!replicas.from_root(is_finished).empty()) return kExitDone;

  runtime.device = open_chosen_device(settings.device_choice(), runtime.control.get());
  Device& device = *runtime.device;
  train::keep_tuning(device, replicas, start.checkpoint ? &*start.checkpoint : nullptr);
  const std::int32_t vocab_size = corpus.vocabulary().size();
  replicas.together([&] { check_host_memory(settings, vocab_size, device.is_host()); });

  const text::Splits splits =
      text::split_corpus(corpus.size(), settings.train_frac, settings.valid_frac);
  const lm::CharModel model(model_shape(settings, vocab_size), model_dropouts(settings));
  lm::TrainingBatches training(lm::ids_of(corpus, splits.train), vocab_size,
                               settings.num_unrollings, settings.batch_size);
  std::optional<lm::ScoringBatches> validation;
  if (splits.valid.size >= 2) {
    validation.emplace(lm::ids_of(corpus, splits.valid),
                       lm::ScoringBatches::validation_streams(splits.valid.size));
  }
  TrainRun run(start, corpus, device, console);
  TrainResult outcome;
  {
    train::TrainingLoop loop(device, replicas, model, training, validation ? &*validation : nullptr,
                             trainer_options(settings), console);
    train::Extras extras;
    replicas.together([&] {
      if (!replicas.is_root()) return;
      extras = run.prepare(loop, model);
      describe_run(start, corpus, splits, loop.learner(), console);
      if (settings.debug) show_debug(settings, corpus, splits.train, console);
    });
    loop.begin(start.store.get(), std::move(extras));
    try {
      outcome = loop.run();
    } catch (const SharedError&) {
      // A run that diverged has set aside checkpoints that its result may name.
      if (replicas.is_root()) run.refresh_result();
      throw;
    }
  }
  if (replicas.is_root()) {
    const lm::RunResult& result = run.conclude(outcome);
    if (!result.finished) console.info(how_to_resume(settings, outcome.step));
    try {
      print_result(settings, result);
    } catch (const std::system_error&) {
      // A hang-up has taken the terminal or the pipe along. The exit code still tells of the stop.
      if (outcome.signal == 0) throw;
      std::clearerr(stdout);
    }
  }
  return outcome.exit_code();
}

int run_train(const Arguments& arguments) {
  const TrainSettings asked = read_settings(arguments);
  // From the start, so that an early signal also ends in a checkpoint.
  const train::SignalScope signals;
  return run_as_replicas({"train"}, arguments, asked,
                         [&](Runtime& runtime, const train::ReplicaGroup& replicas) {
                           return train_replica(asked, runtime, replicas);
                         });
}

}  // namespace

Command train_command() {
  return {
      .name = "train",
      .summary = "train or continue a character language model",
      .details =
          "Running the same command again resumes the run. SIGINT, SIGTERM, SIGHUP and SIGXCPU "
          "save a checkpoint and stop; SIGUSR1 and SIGUSR2 save one and go on.",
      .flags = train_flags(),
      .examples =
          {"cairnn train --data_file input.txt --num_epochs 10",
           "cairnn train --data_file input.txt --output_dir big --hidden_size 512 --dropout 0.2",
           "cairnn train --init_dir output --num_epochs 5",
           "cairnn train --init_model output --data_file poems.txt --output_dir poems",
           "mpirun -n 4 cairnn train --data_file input.txt --batch_size 128"},
      .run = run_train};
}

}  // namespace cairnn::cli
