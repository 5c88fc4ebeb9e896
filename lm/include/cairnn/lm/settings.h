#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cairnn/nn/trainer.h"
#include "cairnn/text/lines.h"

namespace cairnn::lm {

/// As convertible_to, except that "false" is no switch, and 8.9 is no count.
template <class U, class T>
concept SettingValue = std::convertible_to<U, T> &&
    !(std::integral<T> && std::floating_point<U>)&&(std::same_as<T, bool> == std::same_as<U, bool>);

/// A value that knows whether it was given. One that was not yields to the value of the run that is
/// being continued or scored.
template <class T>
class Setting {
 public:
  Setting() = default;
  template <SettingValue<T> U = T>
  Setting(U value) : value_(std::move(value)), given_(true) {}
  static Setting by_default(T value) {
    Setting setting(std::move(value));
    setting.given_ = false;
    return setting;
  }

  const T& operator*() const { return value_; }
  const T* operator->() const { return &value_; }
  bool given() const { return given_; }

 private:
  T value_{};
  bool given_ = false;
};

/// Whether CRLF and CR become LF.
enum class Newlines { lf, keep };

/// Pairs of a name or scope in another program's model and ours, such as {"decoder/", "output/"}.
using NameMap = std::vector<std::pair<std::string, std::string>>;

/// Files and folders, in the order in which they are read. One path converts to it.
struct Paths : std::vector<std::string> {
  Paths() = default;
  Paths(std::vector<std::string> paths) : vector(std::move(paths)) {}
  Paths(std::initializer_list<std::string> paths) : vector(paths) {}
  template <std::convertible_to<std::string> Path>
  Paths(const Path& path) : vector{std::string(path)} {}

  bool operator==(const Paths&) const = default;
};

/// The settings of a run, named as in its param.json. docs/commands.md describes each. A number
/// that is 0 by default is off at 0.
struct Settings {
  using Flag = Setting<bool>;
  using Count = Setting<std::int64_t>;
  using Number = Setting<double>;
  using Text = Setting<std::string>;

  Setting<Paths> data_file = Setting<Paths>::by_default("data/tiny_shakespeare.txt");
  Setting<Paths> valid_file, test_file;  ///< in place of the fractions
  Setting<text::Examples> examples;
  Text tokenizer = Text::by_default("chars");  ///< or bpe:N, unigram:N, or a model's file
  Text encoding = Text::by_default("utf-8");
  Setting<Newlines> newlines = Setting<Newlines>::by_default(Newlines::lf);
  Number train_frac = Number::by_default(0.9);
  Number valid_frac = Number::by_default(0.05);
  Flag test;  ///< only the first 1,000 characters

  Setting<Cell> model = Setting<Cell>::by_default(Cell::lstm);
  Count hidden_size = Count::by_default(128);
  Count num_layers = Count::by_default(2);
  Count embedding_size;  ///< 0 is one-hot input
  Flag tie_weights;

  Count batch_size = Count::by_default(20);
  Count num_unrollings = Count::by_default(10);
  Count update_cycle = Count::by_default(1);
  Number learning_rate = Number::by_default(0.002);
  Number max_grad_norm = Number::by_default(5);
  Number weight_decay, dropout, input_dropout, weight_dropout, ema_decay;
  Count seed;

  Count num_epochs = Count::by_default(50);  ///< with `init_dir`, that many more
  Setting<Schedule> lr_schedule = Setting<Schedule>::by_default(Schedule::constant);
  Number decay_rate = Number::by_default(0.95);
  Flag reset_decay;
  Count warmup_steps, patience;
  Count max_steps;  ///< no limit unless it is given
  Number max_time;

  Text output_dir = Text::by_default("output");  ///< a run that is already there is resumed
  Count n_save = Count::by_default(1);
  Count save_every;
  Number save_interval = Number::by_default(600);
  Count max_to_keep = Count::by_default(5);
  Count best_checkpoints = Count::by_default(1);
  Count keep_every;
  Flag overwrite;

  Text init_dir;    ///< a run to continue, ours or another program's
  Text init_model;  ///< a checkpoint to start a new run from
  Flag weights_only;
  Setting<NameMap> init_map;
  Text vocab_file, best_model;
  Number best_valid_ppl;
  Setting<ckpt::RestoreMode> restore =
      Setting<ckpt::RestoreMode>::by_default(ckpt::RestoreMode::backup);

  Text device = Text::by_default("auto");
  Count threads;
  Setting<Precision> precision = Setting<Precision>::by_default(Precision::fp32);
  Count replicas = Count::by_default(1);             ///< for launch_replicas
  Number replica_timeout = Number::by_default(300);  ///< for join_replicas

  Flag log_to_file;
  Count verbose;
  Count progress_freq = Count::by_default(100);
  Flag debug;

  Text mirror;  ///< a second folder, or an rclone remote
  Number mirror_timeout = Number::by_default(ckpt::MirrorOptions().timeout);
  Number save_overhead;  ///< in percent
  Count max_restarts;    ///< for run_replicas
  Flag locked_dropout;

  // For a program that takes settings from people. Each throws InputError.

  /// Gives a setting the value that was typed for it. `init_map` gains a pair, and a list of paths
  /// becomes that one.
  void set(std::string_view name, std::string_view typed);
  /// As it would be typed, with a long list of paths cut short; empty if it has no value.
  std::string text(std::string_view name) const;
  /// Reads a JSON object of settings, such as a param.json. It may also have the keys that are in
  /// `own_switches`, which then take its values.
  static Settings read(const std::filesystem::path& file,
                       std::map<std::string, bool>* own_switches = nullptr);
  /// Those that are given, of the settings that a run saves.
  std::string to_json() const;

  DeviceOptions device_options() const {
    return {.threads = static_cast<int>(*threads), .precision = *precision};
  }
};

}  // namespace cairnn::lm
