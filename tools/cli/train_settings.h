#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/text/corpus.h"
#include "cli/flags/device_flags.h"
#include "cli/flags/flags.h"

namespace cairnn::cli {

/// A field for each of train's flags, with its default. Zero turns a feature off. The help, range
/// and scope of each are in setting_table.cpp.
struct TrainSettings {
  std::string data_file = "data/tiny_shakespeare.txt";
  std::string encoding = "utf-8";
  std::string newlines = "lf";
  double train_frac = 0.9;
  double valid_frac = 0.05;
  bool test = false;

  std::string model = "lstm";
  int hidden_size = 128;
  int num_layers = 2;
  int embedding_size = 0;

  int num_unrollings = 10;
  int batch_size = 20;
  int update_cycle = 1;
  double dropout = 0;
  double input_dropout = 0;
  double weight_dropout = 0;
  double max_grad_norm = 5;
  double learning_rate = 0.002;
  double weight_decay = 0;
  double ema_decay = 0;
  std::int64_t seed = 0;

  int num_epochs = 50;
  std::string lr_schedule = "constant";
  double decay_rate = 0.95;
  std::int64_t warmup_steps = 0;
  bool reset_decay = false;
  int patience = 0;
  std::optional<std::int64_t> max_steps;
  std::optional<double> max_time;

  std::string output_dir = "output";
  int n_save = 1;
  std::int64_t save_every = 0;
  double save_interval = 600;
  int max_to_keep = 5;
  int best_checkpoints = 1;
  int keep_every = 0;
  bool overwrite = false;

  std::string init_dir;
  std::string init_model;
  bool weights_only = false;
  std::vector<std::string> init_map;  ///< each holds a "="
  std::string vocab_file;
  std::string best_model;
  std::optional<double> best_valid_ppl;
  std::string restore = "backup";

  std::string device = "auto";
  int threads = 0;
  std::string precision = "fp32";
  int replicas = 1;
  double replica_timeout = 300;

  bool log_to_file = false;
  int verbose = 0;
  int progress_freq = 100;
  bool debug = false;
  bool json = false;

  /// The names of the settings that were stated, rather than left to a default or to the run.
  std::set<std::string, std::less<>> given_names;
  /// What resolve_settings thinks the user should be told.
  std::vector<std::string> notices;

  /// Throws std::logic_error if there is no such setting.
  bool given(std::string_view name) const;
  DeviceChoice device_choice() const;
  /// The encoding, the line ends and the limit of --test.
  text::CorpusOptions corpus_options() const;
  /// Throws InputError if data_file does not exist, saying where the path came from.
  void require_data_file() const;
};

/// What a setting is to a run.
enum class SettingScope {
  fixed,       ///< saved, and never changes: the model's shape, the split and the seed
  corpus,      ///< saved, and may change as long as the decoded text does not
  free,        ///< saved, and may change
  invocation,  ///< not saved
};

std::vector<Flag> train_flags();
/// Those that shape one step: the model, the batch, the optimizer, the device and --config.
std::vector<Flag> train_step_flags();

/// What the user asks for: the command line, over --config, over the defaults. `arguments` may come
/// from any list of flags. Each value is checked by itself; throws InputError.
TrainSettings read_settings(const Arguments& arguments);

/// Reads the text of a param.json or a result.json, ours or tensorflow-char-rnn's. The keys that it
/// has count as given. Throws InputError, naming `origin`.
TrainSettings parse_saved_settings(std::string_view json, std::string_view origin);

/// `asked`, with the run's own value for each saved setting that it does not give.
TrainSettings layer_settings(const TrainSettings& asked, const TrainSettings& saved);

/// The settings to run with: `asked`, over those of the run being continued, if any. It works out
/// what they imply and checks them against each other; throws InputError. given() is as in `asked`.
TrainSettings resolve_settings(const TrainSettings& asked, const TrainSettings* saved = nullptr);

/// Throws InputError if the two fractions add up to more than 1.
void check_fractions(const TrainSettings& settings);
/// Throws InputError if --replicas is more than --batch_size.
void require_a_stream_each(const TrainSettings& settings);

/// Throws InputError if training cannot possibly fit this host's memory. The estimate errs low.
void check_host_memory(const TrainSettings& settings, std::int64_t vocab_size, bool trains_on_host);

/// The saved settings and vocab_size: result.json's "params".
nlohmann::ordered_json settings_json(const TrainSettings& settings, std::int64_t vocab_size);
/// The same, as the text of param.json. It works as --config.
std::string settings_text(const TrainSettings& settings, std::int64_t vocab_size);

struct SettingChange {
  std::string name;
  SettingScope scope = SettingScope::free;
  std::string before;
  std::string after;
};

/// The saved settings that differ.
std::vector<SettingChange> diff_settings(const TrainSettings& before, const TrainSettings& after);
/// Such as "--hidden_size 128 -> 256, --seed 0 -> 1".
std::string describe_changes(const std::vector<SettingChange>& changes);

}  // namespace cairnn::cli
