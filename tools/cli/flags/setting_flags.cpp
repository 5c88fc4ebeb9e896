#include "cli/flags/setting_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "cairnn/backends/backends.h"
#include "cairnn/backends/launch.h"
#include "cairnn/lm/train.h"
#include "cairnn/nn/signals.h"
#include "cli/command.h"
#include "cli/flags/word_file.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

constexpr std::chrono::seconds kTimeForLeader{3};

int report_once(const std::function<int(Control&)>& job, Control& control) {
  // It is said while the others still wait for rank 0, since their exit ends the job.
  const auto report = [&](const Error& error) {
    if (control.rank() == 0) note(std::string("error: ") + error.what());
    return error.is_bad_input() ? kExitBadInput : kExitFailed;
  };
  try {
    return job(control);
  } catch (const SharedInputError& error) {
    return report(error);
  } catch (const SharedError& error) {
    return report(error);
  }
}

}  // namespace

std::vector<Flag> setting_flags(std::initializer_list<std::string_view> names_or_groups) {
  std::vector<Flag> flags;
  const auto is_named = [&](std::string_view x) { return std::ranges::count(names_or_groups, x); };
  const auto add = [&](const char* group, std::initializer_list<Flag> members) {
    for (Flag flag : members) {
      if (names_or_groups.size() > 0 && is_named(group) + is_named(flag.name) == 0) continue;
      if (!flag.value.empty()) flag.default_value = lm::Settings().text(flag.name);
      flag.group = group;
      flag.is_list = flag.name == "init_map";
      flags.push_back(std::move(flag));
    }
  };
  // clang-format off
  add("Text", {
      {"data_file", "PATH...", "the corpus: files, folders, a pipe, or - for stdin"},
      {"valid_file", "PATH...", "the text to validate on, in place of a share of the corpus"},
      {"test_file", "PATH...", "the text to test on, likewise"},
      {"examples", "KIND", "lines or files makes each an independent example; none is one text"},
      {"tokenizer", "NAME", "chars, bpe:N, unigram:N, or the file of a SentencePiece model"},
      {"encoding", "NAME", "a Python encoding name, or bytes to model raw bytes"},
      {"newlines", "lf|keep",
       "lf turns CRLF and CR into LF; raw bytes are kept unless this is given"},
      {"train_frac", "X", "the share of the text to train on"},
      {"valid_frac", "X", "the share to validate on; the rest is the test split"},
      {"test", "", "use only the first 1,000 characters"},
  });
  add("Model", {
      {"model", "CELL", "rnn, lstm, gru, gru_reset_before, rnn_relu or layer_norm_lstm"},
      {"hidden_size", "N", "units in a layer"},
      {"num_layers", "N", "recurrent layers"},
      {"embedding_size", "N", "width of a learned embedding; 0 is one-hot input"},
      {"tie_weights", "", "one matrix for the embedding and the output layer, --hidden_size wide"},
  });
  add("Each step", {
      {"batch_size", "N", "streams of text in a batch, over all replicas"},
      {"num_unrollings", "N", "characters or subwords of each stream in a batch"},
      {"update_cycle", "N", "batches whose gradients are averaged into one step"},
      {"learning_rate", "X", "Adam's rate"},
      {"max_grad_norm", "X", "clip gradients to this global norm"},
      {"weight_decay", "X", "AdamW's decoupled decay"},
      {"dropout", "P", "on every layer's output"},
      {"input_dropout", "P", "on a learned embedding"},
      {"weight_dropout", "P", "on the recurrent weights"},
      {"locked_dropout", "", "--dropout and --input_dropout keep one mask for all unrollings"},
      {"ema_decay", "X", "validate and sample with a moving average of the weights; try 0.999"},
      {"seed", "N", "of the initial weights and of dropout"},
  });
  add("Schedule", {
      {"num_epochs", "N", "passes over the text; with --init_dir, that many more"},
      {"lr_schedule", "NAME", "constant, epoch, plateau or cosine"},
      {"decay_rate", "X", "the factor of epoch and plateau; given alone, it selects epoch"},
      {"reset_decay", "",
       "drop the decay that plateau has applied so far; ignored in a requeued Slurm job"},
      {"warmup_steps", "N", "raise the rate from zero over this many steps"},
      {"patience", "N", "stop after this many validations without a new best"},
      {"max_steps", "N", "checkpoint and exit after this global step"},
      {"max_time", "SECONDS", "checkpoint and exit after this long"},
  });
  add("Saving", {
      {"output_dir", "DIR", "the run folder; a run that is already there is resumed"},
      {"n_save", "N", "validate and save this many times an epoch"},
      {"save_every", "N", "also save, without validating, every N steps"},
      {"save_interval", "SECONDS", "and whenever this long has passed; 0 never"},
      {"save_overhead", "PERCENT",
       "choose that interval instead, so that saves add at most this much time"},
      {"mirror", "DEST",
       "copy the checkpoints to a second folder or an rclone remote, and resume from there"},
      {"mirror_timeout", "SECONDS", "how long to wait for the mirror to get the last checkpoint"},
      {"max_restarts", "N",
       "go on from the last checkpoint, up to N times, when a replica dies or falls silent"},
      {"max_to_keep", "N", "recent checkpoints kept; 0 keeps all"},
      {"best_checkpoints", "K", "checkpoints kept for their validation perplexity"},
      {"keep_every", "N", "also keep the end of every Nth epoch"},
      {"overwrite", "",
       "discard the run in --output_dir and its mirror; ignored in a requeued Slurm job"},
  });
  add("Starting from earlier work", {
      {"init_dir", "DIR",
       "continue this run with its own settings: in place, or in --output_dir if that is given"},
      {"init_model", "PATH",
       "start a new run from this checkpoint's weights, vocabulary, optimizer state and step"},
      {"weights_only", "", "leave out the optimizer state and step of --init_model"},
      {"init_map", "SRC=DST", "map a name or scope of --init_model to the model's; repeatable"},
      {"vocab_file", "FILE",
       "JSON or a pickle that numbers the characters, as a foreign model needs"},
      {"best_model", "PATH", "the best model so far; unbeaten, it stays this run's best"},
      {"best_valid_ppl", "X", "the validation perplexity to beat"},
      {"restore", "RULE",
       "what a checkpoint may lack: nothing (strict), auxiliary state (backup), or weights too "
       "(partial)"},
  });
  add("Device", {
      {"device", "NAME", "auto, cpu, cuda or cuda:N"},
      {"threads", "N", "CPU threads; 0 takes all allowed cores"},
      {"precision", "NAME", "of matrix products: fp32, tf32 or bf16; weights stay fp32"},
      {"replicas", "N", "start this many replicas on this host, under mpirun"},
      {"replica_timeout", "SECONDS", "end the job when a replica is silent for this long"},
  });
  add("Other", {
      {"log_to_file", "", "log to experiment_log.txt in the run folder instead of stderr"},
      {"verbose", "0|1", "1 logs perplexity and speed every --progress_freq steps"},
      {"progress_freq", "N", "steps between reports"},
      {"debug", "", "print the settings, the first characters and batches, and the vocabulary"},
  });
  // clang-format on
  return flags;
}

std::vector<Flag> with_device_flags(std::vector<Flag> flags, const char* default_device) {
  for (Flag& flag : setting_flags({"device", "threads", "precision"})) {
    if (flag.name == "device") flag.default_value = default_device;
    flags.push_back(std::move(flag));
  }
  return flags;
}

std::vector<Flag> with_model_flags(const std::vector<Flag>& flags) {
  std::vector<Flag> all = {
      {"init_dir", "DIR", "the run folder, ours, tensorflow-char-rnn's or char-rnn-tensorflow's"},
      {"model_path", "PATH", "a checkpoint to use in place of the run's best"},
      {"vocab_file", "FILE", "JSON or a pickle that numbers the characters of a foreign model"},
      {"init_map", "SRC=DST", "map a name or scope of a foreign model to ours; repeatable", "", "",
       /*is_list=*/true},
      {"unknown", "error|skip", "what to do with a character that the model lacks", "error"}};
  for (Flag& flag : all) flag.group = "Model";
  all.insert(all.end(), flags.begin(), flags.end());
  return all;
}

lm::Settings read_settings(const Arguments& arguments, bool* json) {
  std::map<std::string, bool> own = {{"json", false}};
  lm::Settings settings;
  if (arguments.declares("config") && arguments.given("config")) {
    settings = lm::Settings::read(arguments.required("config"), &own);
  }
  if (json != nullptr) *json = arguments.given("json") ? arguments.on("json") : own["json"];
  for (const Flag& flag : setting_flags()) {
    if (!arguments.declares(flag.name) || !arguments.given(flag.name)) continue;
    if (flag.is_list) settings.init_map = lm::NameMap();  // it replaces the list of --config
    for (const std::string& typed : arguments.all(flag.name)) settings.set(flag.name, typed);
  }
  for (const auto& [name, paths] : {std::pair{"data_file", &settings.data_file},
                                    {"valid_file", &settings.valid_file},
                                    {"test_file", &settings.test_file}}) {
    if (arguments.declares(name) && arguments.given(name)) *paths = arguments.several(name);
  }
  return settings;
}

lm::Settings device_settings(const Arguments& arguments) {
  lm::Settings settings;
  for (const char* name : {"device", "threads", "precision"}) {
    settings.set(name, arguments.required(name));
  }
  return settings;
}

std::unique_ptr<Device> open_chosen_device(const lm::Settings& settings, Control* control) {
  auto device = open_device(*settings.device, settings.device_options(), control);
  if (*settings.device == "auto" && (control == nullptr || control->rank() == 0)) {
    note(fmt::format("--device auto chose {} ({})", device->name(), device->description()));
  }
  return device;
}

lm::ModelSource model_source(const Arguments& arguments) {
  lm::Settings map;
  for (const std::string& pair : arguments.all("init_map")) map.set("init_map", pair);
  lm::ModelSource source{arguments.text("init_dir"), arguments.text("model_path"), *map.init_map,
                         arguments.text("vocab_file"), warn};
  if (source.init_dir.empty() && source.checkpoint.empty()) {
    // tensorflow-char-rnn's default is the current folder.
    if (!std::filesystem::exists("result.json")) {
      throw InputError("name a run with --init_dir, or a checkpoint with --model_path");
    }
    source.init_dir = ".";
  }
  return source;
}

text::Unknown unknown_rule(const Arguments& arguments) {
  return arguments.choice("unknown", {"error", "skip"}) == "skip" ? text::Unknown::skip
                                                                  : text::Unknown::refuse;
}

int run_as_replicas(const Arguments& arguments, std::vector<const char*> command,
                    lm::Settings settings, const std::function<int(Control&)>& job) {
  if (!arguments.declares("max_restarts")) settings.max_restarts = 0;  // train's, from --config
  // From the start, so that an early signal also ends in a checkpoint.
  const SignalScope signals;
  if (lm::check_before_launch(settings, arguments.declares("data_file")) &&
      SignalScope::stop_signal() != 0) {
    return kExitSignalBase + SignalScope::stop_signal();
  }
  constexpr std::size_t kLongestCommand = 1 << 15;
  std::size_t bytes = 0;
  for (const std::string& word : arguments.words()) {
    command.push_back(word.c_str());
    bytes += word.size() + 1;
  }
  std::optional<WordFile> words;
  if (bytes > kLongestCommand && *settings.replicas > 1)
    command = {command[0], WordFile::kFlag,
               words.emplace(std::span(command).subspan(1)).path().c_str()};

  const LaunchOptions options{.replicas = static_cast<int>(*settings.replicas),
                              .replica_timeout = *settings.replica_timeout,
                              .max_restarts = *settings.max_restarts};
  try {
    return run_replicas(options, command,
                        [&](Control& control) { return report_once(job, control); });
  } catch (const SharedInputError&) {
    if (is_job_leader()) throw;
    // They have not joined, so they cannot wait for each other, and the first exit ends the job.
    std::this_thread::sleep_for(kTimeForLeader);
    return kExitBadInput;
  }
}

}  // namespace cairnn::cli
