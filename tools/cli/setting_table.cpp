#include "cli/setting_table.h"

#include <fmt/core.h>

#include <limits>

#include "cairnn/core/error.h"
#include "cairnn/text/encoding.h"

namespace cairnn::cli {
namespace {

using S = TrainSettings;
constexpr SettingScope kFixed = SettingScope::fixed;
constexpr SettingScope kCorpus = SettingScope::corpus;
constexpr SettingScope kFree = SettingScope::free;
constexpr SettingScope kOnce = SettingScope::invocation;

constexpr double kLargestFloat = std::numeric_limits<float>::max();
constexpr Interval kNotNumeric{};
constexpr Interval kFromZero{0, 1e9};
constexpr Interval kFromOne{1, 1e9};
constexpr Interval kUnbounded{};
constexpr Interval kBelowOne{.max = 1, .excludes_max = true};
constexpr Interval kUpToOne{.max = 1, .excludes_min = true};
constexpr Interval kAboveZero{.excludes_min = true};

std::string not_empty(std::string_view subject, std::string_view text) {
  if (text.empty()) throw InputError(fmt::format("{} is empty; give it a path", subject));
  return std::string(text);
}

std::string encoding_name(std::string_view, std::string_view text) {
  return std::string(text::find_encoding(text).name);
}

std::string newline_rule(std::string_view subject, std::string_view text) {
  return parse_choice(subject, text, {"lf", "keep"});
}

std::string cell_name(std::string_view subject, std::string_view text) {
  return parse_choice(subject, text, {"rnn", "lstm", "gru", "gru_reset_before"});
}

std::string schedule_name(std::string_view subject, std::string_view text) {
  return parse_choice(subject, text, {"constant", "epoch", "plateau", "cosine"});
}

std::string restore_rule(std::string_view subject, std::string_view text) {
  return parse_choice(subject, text, {"strict", "backup", "partial"});
}

std::string name_pair(std::string_view subject, std::string_view text) {
  parse_name_pair(subject, text);
  return std::string(text);
}

// clang-format off
constexpr Setting kTextSettings[] = {
    {"data_file", &S::data_file, kCorpus, "FILE",
     "the corpus: a file, a pipe, or - for stdin", kNotNumeric, not_empty},
    {"encoding", &S::encoding, kCorpus, "NAME",
     "a Python encoding name, or bytes to model raw bytes", kNotNumeric, encoding_name},
    {"newlines", &S::newlines, kCorpus, "lf|keep",
     "lf turns CRLF and CR into LF; raw bytes are kept unless this is given",
     kNotNumeric, newline_rule},
    {"train_frac", &S::train_frac, kFixed, "X", "the share of the text to train on", kUpToOne},
    {"valid_frac", &S::valid_frac, kFixed, "X",
     "the share to validate on; the rest is the test split", kBelowOne},
    {"test", &S::test, kFixed, "", "use only the first 1,000 characters"},
};

constexpr Setting kModelSettings[] = {
    {"model", &S::model, kFixed, "CELL",
     "rnn, lstm, gru or gru_reset_before", kNotNumeric, cell_name},
    {"hidden_size", &S::hidden_size, kFixed, "N", "units in a layer", {1, 65536}},
    {"num_layers", &S::num_layers, kFixed, "N", "recurrent layers", {1, 1024}},
    {"embedding_size", &S::embedding_size, kFixed, "N",
     "width of a learned embedding; 0 is one-hot input", {0, 65536}},
};

constexpr Setting kStepSettings[] = {
    {"batch_size", &S::batch_size, kFree, "N",
     "streams of text in a batch, over all replicas", {1, 1 << 20}},
    {"num_unrollings", &S::num_unrollings, kFree, "N",
     "characters of each stream in a batch", {1, 1 << 20}},
    {"update_cycle", &S::update_cycle, kFree, "N",
     "batches whose gradients are averaged into one step", {1, 1 << 20}},
    {"learning_rate", &S::learning_rate, kFree, "X", "Adam's rate", {0, kLargestFloat}},
    {"max_grad_norm", &S::max_grad_norm, kFree, "X",
     "clip gradients to this global norm", kAboveZero},
    {"weight_decay", &S::weight_decay, kFree, "X", "AdamW's decoupled decay", kFromZero},
    {"dropout", &S::dropout, kFree, "P", "on every layer's output", kBelowOne},
    {"input_dropout", &S::input_dropout, kFree, "P", "on a learned embedding", kBelowOne},
    {"weight_dropout", &S::weight_dropout, kFree, "P", "on the recurrent weights", kBelowOne},
    {"ema_decay", &S::ema_decay, kFree, "X",
     "validate and sample with a moving average of the weights; try 0.999", kBelowOne},
    {"seed", &S::seed, kFixed, "N", "of the initial weights and of dropout", kUnbounded},
};

constexpr Setting kScheduleSettings[] = {
    {"num_epochs", &S::num_epochs, kFree, "N",
     "passes over the text; with --init_dir, that many more", kFromOne},
    {"lr_schedule", &S::lr_schedule, kFree, "NAME",
     "constant, epoch, plateau or cosine", kNotNumeric, schedule_name},
    {"decay_rate", &S::decay_rate, kFree, "X",
     "the factor of epoch and plateau; given alone, it selects epoch", kUpToOne},
    {"reset_decay", &S::reset_decay, kOnce, "",
     "drop the decay that plateau has applied so far; ignored in a requeued Slurm job"},
    {"warmup_steps", &S::warmup_steps, kFree, "N",
     "raise the rate from zero over this many steps", kUnbounded},
    {"patience", &S::patience, kFree, "N",
     "stop after this many validations without a new best", kFromZero},
    {"max_steps", &S::max_steps, kOnce, "N",
     "checkpoint and exit after this global step", kUnbounded},
    {"max_time", &S::max_time, kOnce, "SECONDS",
     "checkpoint and exit after this long", {0, 1e9, true}},
};

constexpr Setting kSavingSettings[] = {
    {"output_dir", &S::output_dir, kOnce, "DIR",
     "the run folder; a run that is already there is resumed", kNotNumeric, not_empty},
    {"n_save", &S::n_save, kFree, "N", "validate and save this many times an epoch", kFromOne},
    {"save_every", &S::save_every, kFree, "N",
     "also save, without validating, every N steps", kUnbounded},
    {"save_interval", &S::save_interval, kFree, "SECONDS",
     "and whenever this long has passed; 0 never", kFromZero},
    {"max_to_keep", &S::max_to_keep, kFree, "N", "recent checkpoints kept; 0 keeps all", kFromZero},
    {"best_checkpoints", &S::best_checkpoints, kFree, "K",
     "checkpoints kept for their validation perplexity", kFromOne},
    {"keep_every", &S::keep_every, kFree, "N", "also keep the end of every Nth epoch", kFromZero},
    {"overwrite", &S::overwrite, kOnce, "",
     "discard the run in --output_dir; ignored in a requeued Slurm job"},
};

constexpr Setting kStartSettings[] = {
    {"init_dir", &S::init_dir, kOnce, "DIR",
     "continue this run with its own settings: in place, or in --output_dir if that is given"},
    {"init_model", &S::init_model, kOnce, "PATH",
     "start a new run from this checkpoint's weights, vocabulary, optimizer state and step"},
    {"weights_only", &S::weights_only, kOnce, "",
     "leave out the optimizer state and step of --init_model"},
    {"init_map", &S::init_map, kOnce, "SRC=DST",
     "map a name or scope of --init_model to the model's; repeatable", kNotNumeric, name_pair},
    {"vocab_file", &S::vocab_file, kOnce, "FILE",
     "JSON or a pickle that numbers the characters, as a foreign model needs"},
    {"best_model", &S::best_model, kOnce, "PATH",
     "the best model so far; unbeaten, it stays this run's best"},
    {"best_valid_ppl", &S::best_valid_ppl, kOnce, "X",
     "the validation perplexity to beat", kAboveZero},
    {"restore", &S::restore, kOnce, "RULE",
     "what a checkpoint may lack: nothing (strict), auxiliary state (backup), or weights too "
     "(partial)", kNotNumeric, restore_rule},
};

constexpr Setting kDeviceSettings[] = {
    {"device", &S::device, kOnce, "NAME", kDeviceHelp, kNotNumeric, parse_device_name},
    {"threads", &S::threads, kOnce, "N", kThreadsHelp, {0, kMaxThreads}},
    {"precision", &S::precision, kFree, "NAME", kPrecisionHelp, kNotNumeric, parse_precision_name},
    {"replicas", &S::replicas, kOnce, "N",
     "start this many replicas on this host, under mpirun", {1, 1024}},
    {"replica_timeout", &S::replica_timeout, kOnce, "SECONDS",
     "end the job when a replica is silent for this long", {0, 1e9, true}},
};

constexpr Setting kOutputSettings[] = {
    {"log_to_file", &S::log_to_file, kOnce, "",
     "log to experiment_log.txt in the run folder instead of stderr"},
    {"verbose", &S::verbose, kOnce, "0|1",
     "1 logs perplexity and speed every --progress_freq steps", kFromZero},
    {"progress_freq", &S::progress_freq, kOnce, "N", "steps between reports", kFromOne},
    {"debug", &S::debug, kOnce, "",
     "print the settings, the first characters and batches, and the vocabulary"},
    {"json", &S::json, kOnce, "", "print the result as one JSON value on stdout"},
};
// clang-format on

constexpr SettingGroup kSettingGroups[] = {
    {"Text", false, kTextSettings},     {"Model", true, kModelSettings},
    {"Each step", true, kStepSettings}, {"Schedule", false, kScheduleSettings},
    {"Saving", false, kSavingSettings}, {"Starting from earlier work", false, kStartSettings},
    {"Device", true, kDeviceSettings},  {"Other", false, kOutputSettings},
};

}  // namespace

std::span<const SettingGroup> setting_groups() { return kSettingGroups; }

std::vector<Setting> all_settings() {
  std::vector<Setting> settings;
  for (const SettingGroup& group : kSettingGroups) {
    settings.insert(settings.end(), group.settings.begin(), group.settings.end());
  }
  return settings;
}

}  // namespace cairnn::cli
