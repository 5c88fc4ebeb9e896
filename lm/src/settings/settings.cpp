// One table gives each setting its name, its scope and its range. Parsing, checking, JSON and
// comparison know nothing else about it.

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <variant>

#include "cairnn/ckpt/run_files.h"
#include "cairnn/core/cell.h"
#include "cairnn/core/phrase.h"
#include "cairnn/text/encoding.h"
#include "cairnn/text/json_text.h"
#include "cairnn/text/printable.h"
#include "cairnn/text/values.h"
#include "settings/saved_settings.h"
#include "settings/tokenizer_choice.h"

namespace cairnn::lm {
namespace {

using OrderedJson = nlohmann::ordered_json;

struct SettingRule {
  template <class... T>
  using AnyField = std::variant<Setting<T> Settings::*...>;

  std::string_view name;
  AnyField<bool, std::int64_t, double, std::string, Paths, NameMap, Newlines, text::Examples, Cell,
           Schedule, Precision, ckpt::RestoreMode>
      field;
  SettingScope scope;
  text::Interval range;  ///< of a number
  /// For text: returns the value in its usual spelling, or throws InputError.
  std::string (*normalise)(std::string_view subject, std::string_view typed) = nullptr;
};

std::string not_empty(std::string_view subject, std::string_view typed) {
  if (typed.empty()) throw InputError(fmt::format("{} is empty; give it a path", subject));
  return std::string(typed);
}

std::string mirror_name(std::string_view subject, std::string_view typed) {
  try {
    ckpt::check_mirror_destination(typed);
  } catch (const ckpt::InputError& error) {
    throw InputError(fmt::format("{}: {}", subject, error.what()));
  }
  return not_empty(subject, typed);
}

std::string encoding_name(std::string_view, std::string_view typed) {
  return std::string(text::find_encoding(typed).name);
}

std::string device_name(std::string_view subject, std::string_view typed) {
  constexpr std::string_view kNumbered = "cuda:";
  constexpr int kLastGpu = 1023;
  if (typed.starts_with(kNumbered)) {
    return fmt::format("cuda:{}", text::parse_integer(fmt::format("the GPU number in {}", subject),
                                                      typed.substr(kNumbered.size()), 0, kLastGpu));
  }
  if (typed == "auto" || typed == "cpu" || typed == "cuda") return std::string(typed);
  throw InputError(fmt::format("{} must be auto, cpu, cuda or cuda:N, not \"{}\"", subject, typed));
}

constexpr SettingScope kFixed = SettingScope::fixed;
constexpr SettingScope kCorpus = SettingScope::corpus;
constexpr SettingScope kFree = SettingScope::free;
constexpr SettingScope kOnce = SettingScope::invocation;
constexpr text::Interval kFromZero{0, 1e9};
constexpr text::Interval kFromOne{1, 1e9};
constexpr text::Interval kBelowOne{.max = 1, .excludes_max = true};
constexpr text::Interval kUpToOne{.max = 1, .excludes_min = true};
constexpr text::Interval kAboveZero{.excludes_min = true};

constexpr SettingRule kSettingRules[] = {
    {"data_file", &Settings::data_file, kCorpus, {}, not_empty},
    {"valid_file", &Settings::valid_file, kCorpus},
    {"test_file", &Settings::test_file, kCorpus},
    {"examples", &Settings::examples, kFixed},
    {"tokenizer", &Settings::tokenizer, kFixed, {}, tokenizer_name},
    {"encoding", &Settings::encoding, kCorpus, {}, encoding_name},
    {"newlines", &Settings::newlines, kCorpus},
    {"train_frac", &Settings::train_frac, kFixed, kUpToOne},
    {"valid_frac", &Settings::valid_frac, kFixed, kBelowOne},
    {"test", &Settings::test, kFixed},
    {"model", &Settings::model, kFixed},
    {"hidden_size", &Settings::hidden_size, kFixed, {1, 65536}},
    {"num_layers", &Settings::num_layers, kFixed, {1, 1024}},
    {"embedding_size", &Settings::embedding_size, kFixed, {0, 65536}},
    {"tie_weights", &Settings::tie_weights, kFixed},
    {"batch_size", &Settings::batch_size, kFree, {1, 1 << 20}},
    {"num_unrollings", &Settings::num_unrollings, kFree, {1, 1 << 20}},
    {"update_cycle", &Settings::update_cycle, kFree, {1, 1 << 20}},
    {"learning_rate", &Settings::learning_rate, kFree, {0, std::numeric_limits<float>::max()}},
    {"max_grad_norm", &Settings::max_grad_norm, kFree, kAboveZero},
    {"weight_decay", &Settings::weight_decay, kFree, kFromZero},
    {"dropout", &Settings::dropout, kFree, kBelowOne},
    {"input_dropout", &Settings::input_dropout, kFree, kBelowOne},
    {"weight_dropout", &Settings::weight_dropout, kFree, kBelowOne},
    {"locked_dropout", &Settings::locked_dropout, kFree},
    {"ema_decay", &Settings::ema_decay, kFree, kBelowOne},
    {"seed", &Settings::seed, kFixed},
    {"num_epochs", &Settings::num_epochs, kFree, kFromOne},
    {"lr_schedule", &Settings::lr_schedule, kFree},
    {"decay_rate", &Settings::decay_rate, kFree, kUpToOne},
    {"reset_decay", &Settings::reset_decay, kOnce},
    {"warmup_steps", &Settings::warmup_steps, kFree},
    {"patience", &Settings::patience, kFree, kFromZero},
    {"max_steps", &Settings::max_steps, kOnce},
    {"max_time", &Settings::max_time, kOnce, {0, 1e9, true}},
    {"output_dir", &Settings::output_dir, kOnce, {}, not_empty},
    {"n_save", &Settings::n_save, kFree, kFromOne},
    {"save_every", &Settings::save_every, kFree},
    {"save_interval", &Settings::save_interval, kFree, kFromZero},
    {"save_overhead", &Settings::save_overhead, kOnce, {0.001, 100, true}},
    {"mirror", &Settings::mirror, kOnce, {}, mirror_name},
    {"mirror_timeout", &Settings::mirror_timeout, kOnce, {0, 1e9, true}},
    {"max_to_keep", &Settings::max_to_keep, kFree, kFromZero},
    {"best_checkpoints", &Settings::best_checkpoints, kFree, kFromOne},
    {"keep_every", &Settings::keep_every, kFree, kFromZero},
    {"overwrite", &Settings::overwrite, kOnce},
    {"init_dir", &Settings::init_dir, kOnce},
    {"init_model", &Settings::init_model, kOnce},
    {"weights_only", &Settings::weights_only, kOnce},
    {"init_map", &Settings::init_map, kOnce},
    {"vocab_file", &Settings::vocab_file, kOnce},
    {"best_model", &Settings::best_model, kOnce},
    {"best_valid_ppl", &Settings::best_valid_ppl, kOnce, kAboveZero},
    {"restore", &Settings::restore, kOnce},
    {"device", &Settings::device, kOnce, {}, device_name},
    {"threads", &Settings::threads, kOnce, {0, 1024}},
    {"precision", &Settings::precision, kFree},
    {"replicas", &Settings::replicas, kOnce, {1, 1024}},
    {"replica_timeout", &Settings::replica_timeout, kOnce, {0, 1e9, true}},
    {"max_restarts", &Settings::max_restarts, kOnce, kFromZero},
    {"log_to_file", &Settings::log_to_file, kOnce},
    {"verbose", &Settings::verbose, kOnce, kFromZero},
    {"progress_freq", &Settings::progress_freq, kOnce, kFromOne},
    {"debug", &Settings::debug, kOnce},
};

// The names of each enumeration's values, in its order.
using Names = std::vector<std::string>;
Names names_of(Newlines) { return {"lf", "keep"}; }
Names names_of(text::Examples) { return {"none", "lines", "files"}; }
Names names_of(Schedule) { return {"constant", "epoch", "plateau", "cosine"}; }
Names names_of(Precision) { return {"fp32", "tf32", "bf16"}; }
Names names_of(ckpt::RestoreMode) { return {"strict", "backup", "partial"}; }
Names names_of(Cell) {
  Names names;
  for (const CellDescription& cell : kCells) names.emplace_back(cell.name);
  return names;
}

const SettingRule* find_rule(std::string_view name) {
  const SettingRule* found = std::ranges::find(kSettingRules, name, &SettingRule::name);
  return found != std::end(kSettingRules) ? found : nullptr;
}

const SettingRule& rule_of(std::string_view name) {
  if (const SettingRule* rule = find_rule(name)) return *rule;
  throw InputError(fmt::format("there is no setting \"{}\"", name));
}

/// Whether 0 is the setting's default, though it cannot be typed.
bool is_off_at_zero(const SettingRule& rule) {
  return rule.range.excludes_min &&
         *(Settings().*std::get<Settings::Number Settings::*>(rule.field)) == 0;
}

std::string option_name(std::string_view name) { return spelled(fmt::format("`{}`", name)); }

/// A list that the run cannot do without has a rule for its text.
void require_paths(const SettingRule& rule, std::string_view subject, const Paths& paths) {
  if (paths.empty() && rule.normalise != nullptr) not_empty(subject, "");
  for (const std::string& path : paths) not_empty(subject, path);
}

void assign(Settings& settings, const SettingRule& rule, std::string_view subject,
            std::string_view typed) {
  const text::Interval& range = rule.range;
  const auto parse = [&]<class T>(Setting<T>& field) {
    if constexpr (std::is_same_v<T, bool>) {
      field = text::parse_switch(subject, typed);
    } else if constexpr (std::is_same_v<T, std::string>) {
      field = rule.normalise ? rule.normalise(subject, typed) : std::string(typed);
    } else if constexpr (std::is_same_v<T, Paths>) {
      field = not_empty(subject, typed);
    } else if constexpr (std::is_same_v<T, double>) {
      // Infinity is how scripts for tensorflow-char-rnn say "no best yet".
      field = is_off_at_zero(rule) && (typed == "inf" || typed == "Infinity")
                  ? Setting<T>()
                  : Setting<T>(text::parse_number(subject, typed, range));
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      field = text::parse_integer(
          subject, typed, std::llround(range.min),
          std::isfinite(range.max) ? std::llround(range.max) : std::numeric_limits<T>::max());
    } else if constexpr (std::is_enum_v<T>) {
      const Names names = names_of(T{});
      field =
          T(std::ranges::find(names, text::parse_choice(subject, typed, names)) - names.begin());
    } else {
      const std::size_t equals = typed.find('=');
      if (equals == 0 || equals == typed.npos || equals + 1 == typed.size()) {
        throw InputError(
            fmt::format(R"({} must be SRC=DST, such as module/=/ (a lone / is the root), not "{}")",
                        subject, typed));
      }
      NameMap map = *field;
      map.emplace_back(typed.substr(0, equals), typed.substr(equals + 1));
      field = map;
    }
  };
  std::visit([&](auto field) { parse(settings.*field); }, rule.field);
}

OrderedJson value_of(const Settings& settings, const SettingRule& rule) {
  const auto value = [&]<class T>(Setting<T> Settings::*field) -> OrderedJson {
    const T& held = *(settings.*field);
    if constexpr (std::is_enum_v<T>) {
      return names_of(held).at(static_cast<std::size_t>(held));
    } else if constexpr (std::is_same_v<T, Paths>) {
      // One path is a plain string, as release 0.1 wrote it.
      if (held.size() == 1) return held.front();
      return held.empty() ? OrderedJson() : OrderedJson(std::vector<std::string>(held));
    } else {
      return held;
    }
  };
  return std::visit(value, rule.field);
}

bool is_given(const Settings& settings, const SettingRule& rule) {
  return std::visit([&](auto field) { return (settings.*field).given(); }, rule.field);
}

template <class Json>
std::string as_typed(const Json& value) {
  if (value.is_string()) return value.template get<std::string>();
  return value.is_number_float() ? fmt::to_string(value.template get<double>()) : value.dump();
}

[[noreturn]] void refuse_config_key(const std::string& key, std::string_view origin, Names names) {
  for (const SettingRule& rule : kSettingRules) names.emplace_back(rule.name);
  const std::string nearest = text::nearest_word(key, names);
  throw InputError(fmt::format("{} has the unknown setting \"{}\"; {}", origin, key,
                               nearest.empty() ? "the help of \"cairnn train\" lists the settings"
                                               : fmt::format("did you mean \"{}\"?", nearest)));
}

/// Calls `take(name, subject, value)` for each entry of a param.json or a result.json.
void for_each_entry(nlohmann::json object, std::string_view origin, const auto& take) {
  if (!object.is_object()) {
    throw InputError(
        fmt::format(R"({} must hold a JSON object, such as {{"hidden_size": 256}})", origin));
  }
  if (object.contains("params") && object["params"].is_object()) {
    nlohmann::json params = object["params"];
    params.emplace("encoding", object["encoding"]);
    object = std::move(params);
  }
  for (const auto& item : object.items()) {
    take(text::with_underscores(item.key().substr(item.key().starts_with("--") ? 2 : 0)),
         fmt::format("\"{}\" in {}", item.key(), origin), item.value());
  }
}

void assign_json(Settings& settings, const SettingRule& rule, const std::string& subject,
                 const nlohmann::json& json) {
  if (json.is_null()) return;
  if (const auto* field = std::get_if<Setting<Paths> Settings::*>(&rule.field);
      field != nullptr && json.is_array()) {
    Paths paths;
    for (const auto& path : json) {
      if (!path.is_string()) throw InputError(subject + " must be a path, or a list of paths");
      paths.push_back(path);
    }
    require_paths(rule, subject, paths);
    settings.** field = paths;
    return;
  }
  const bool is_list = json.is_array() && rule.name == "init_map";
  for (const auto& value : is_list ? json : nlohmann::json::array({json})) {
    if (value.is_structured()) throw InputError(subject + " must be a single value");
    assign(settings, rule, subject, as_typed(value));
  }
}

}  // namespace

void Settings::set(std::string_view name, std::string_view typed) {
  assign(*this, rule_of(name), option_name(name), typed);
}

std::string Settings::text(std::string_view name) const {
  const SettingRule& rule = rule_of(name);
  if (const auto* paths = std::get_if<Setting<Paths> Settings::*>(&rule.field))
    return text::some_names(*(this->**paths));
  const OrderedJson value = value_of(*this, rule);
  const bool is_absent =
      !is_given(*this, rule) && (name == "max_steps" || (rule.range.excludes_min && value == 0));
  return is_absent || value.is_array() ? "" : as_typed(value);
}

Settings Settings::read(const std::filesystem::path& file,
                        std::map<std::string, bool>* own_switches) {
  const std::string origin = file.string();
  Settings settings;
  Names own;
  if (own_switches != nullptr)
    for (const auto& each : *own_switches) own.push_back(each.first);
  for_each_entry(
      text::parse_json(text::read_json_text(file, "cp1252"), origin, text::NonFinite::word), origin,
      [&](const std::string& name, const std::string& subject, const nlohmann::json& value) {
        if (const SettingRule* rule = find_rule(name)) {
          assign_json(settings, *rule, subject, value);
        } else if (std::ranges::count(own, name) > 0) {
          if (!value.is_null())
            (*own_switches)[name] = text::parse_switch(subject, as_typed(value));
        } else if (name != "vocab_size") {
          refuse_config_key(name, origin, own);
        }
      });
  return settings;
}

std::string Settings::to_json() const {
  OrderedJson json = settings_json(*this, 0, Written::given);
  json.erase("vocab_size");
  return file_text(json);
}

Settings checked(Settings settings) {
  for (const SettingRule& rule : kSettingRules) {
    const auto check = [&]<class T>(Setting<T>& field) {
      if constexpr (std::is_same_v<T, std::string>) {
        if (rule.normalise) field = rule.normalise(option_name(rule.name), *field);
      } else if constexpr (std::is_same_v<T, Paths>) {
        require_paths(rule, option_name(rule.name), *field);
      } else if constexpr (std::is_arithmetic_v<T>) {
        if (*field == 0 && is_off_at_zero(rule)) field = Setting<T>();
        if (!field.given() || rule.range.contains(*field)) return;
        throw InputError(fmt::format("{} must be {}, not {}", option_name(rule.name),
                                     rule.range.describe(), *field));
      }
    };
    if (is_given(settings, rule)) std::visit([&](auto at) { check(settings.*at); }, rule.field);
  }
  return settings;
}

Settings read_saved_settings(const nlohmann::json& json, std::string_view origin,
                             std::string* fault) {
  Settings settings;
  for_each_entry(json, origin, [&](const auto& name, const auto& subject, const auto& value) {
    // An unknown key may come from a later release.
    const SettingRule* rule = find_rule(name);
    try {
      if (rule != nullptr && rule->scope != kOnce) assign_json(settings, *rule, subject, value);
    } catch (const InputError& error) {
      if (fault == nullptr) throw;
      *fault = error.what();
    }
  });
  return settings;
}

Settings layer_settings(const Settings& asked, const Settings& saved) {
  Settings settings = asked;
  for (const SettingRule& rule : kSettingRules) {
    if (rule.scope == kOnce || is_given(asked, rule)) continue;
    std::visit([&](auto field) { settings.*field = (saved.*field).by_default(*(saved.*field)); },
               rule.field);
  }
  return settings;
}

OrderedJson settings_json(const Settings& settings, std::int64_t vocab_size, Written written) {
  OrderedJson json;
  for (const SettingRule& rule : kSettingRules) {
    if (rule.scope == kOnce || (written == Written::given && !is_given(settings, rule))) continue;
    json[std::string(rule.name)] = value_of(settings, rule);
  }
  json["vocab_size"] = vocab_size;
  return json;
}

std::string file_text(const OrderedJson& json) {
  return json.dump(2, ' ', true, OrderedJson::error_handler_t::replace) + '\n';
}

std::vector<SettingChange> diff_settings(const Settings& before, const Settings& after) {
  std::vector<SettingChange> changes;
  for (const SettingRule& rule : kSettingRules) {
    SettingChange change{std::string(rule.name), rule.scope, before.text(rule.name),
                         after.text(rule.name), is_given(before, rule)};
    if (rule.scope != kOnce && change.before != change.after) changes.push_back(std::move(change));
  }
  return changes;
}

std::string describe_changes(const std::vector<SettingChange>& changes) {
  std::string text;
  for (const SettingChange& change : changes) {
    text += fmt::format("{}{} {} -> {}", text.empty() ? "" : ", ", option_name(change.name),
                        change.before, change.after);
  }
  return text;
}

}  // namespace cairnn::lm
