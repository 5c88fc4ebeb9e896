#include "cli/train_settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <type_traits>

#include "cairnn/core/error.h"
#include "cairnn/text/json_text.h"
#include "cli/setting_table.h"

namespace cairnn::cli {
namespace {

std::optional<Setting> find_setting(std::string_view name) {
  for (const Setting& setting : all_settings()) {
    if (setting.name == name) return setting;
  }
  return std::nullopt;
}

/// Gives a setting a value as it was typed. A list gains the value.
void assign_setting(TrainSettings& settings, const Setting& setting, std::string_view subject,
                    std::string_view text) {
  const Interval& range = setting.range;
  const auto assign = [&]<typename T>(T& field) {
    if constexpr (std::is_same_v<T, bool>) {
      field = parse_switch(subject, text);
    } else if constexpr (std::is_same_v<T, std::string>) {
      field = setting.normalise ? setting.normalise(subject, text) : std::string(text);
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      field.push_back(setting.normalise(subject, text));
    } else if constexpr (std::is_same_v<T, double>) {
      field = parse_number(subject, text, range);
    } else if constexpr (std::is_same_v<T, std::optional<double>>) {
      // Infinity is how scripts for tensorflow-char-rnn say "no best yet".
      field.reset();
      if (text != "inf" && text != "Infinity") field = parse_number(subject, text, range);
    } else {
      field = parse_integer(subject, text, std::llround(range.min),
                            std::isfinite(range.max) ? std::llround(range.max) : Arguments::kMax);
    }
  };
  std::visit([&](auto field) { assign(settings.*field); }, setting.field);
  settings.given_names.emplace(setting.name);
}

void copy_setting(const Setting& setting, const TrainSettings& from, TrainSettings& to) {
  std::visit([&](auto field) { to.*field = from.*field; }, setting.field);
}

/// Null for a setting that has no plain value.
nlohmann::ordered_json setting_value(const TrainSettings& settings, const Setting& setting) {
  const auto value = [&]<typename T>(T TrainSettings::*field) -> nlohmann::ordered_json {
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) return settings.*field;
    return nullptr;
  };
  return std::visit(value, setting.field);
}

template <typename Json>
std::string as_typed(const Json& value) {
  if (value.is_string()) return value.template get<std::string>();
  return value.is_number_float() ? fmt::format("{}", value.template get<double>()) : value.dump();
}

std::vector<Flag> flags_of_groups(bool only_step) {
  const TrainSettings defaults;
  std::vector<Flag> flags;
  for (const SettingGroup& group : setting_groups()) {
    if (only_step && !group.shapes_step) continue;
    for (const Setting& setting : group.settings) {
      const nlohmann::ordered_json value = setting_value(defaults, setting);
      flags.push_back(
          {std::string(setting.name), std::string(setting.value), std::string(setting.help),
           value.is_null() || value.is_boolean() ? "" : as_typed(value), std::string(group.title),
           std::holds_alternative<std::vector<std::string> TrainSettings::*>(setting.field)});
    }
  }
  flags.push_back({"config", "FILE",
                   "flags as a JSON object, such as a param.json; the command line outranks it", "",
                   "Other"});
  return flags;
}

[[noreturn]] void refuse_config_key(const std::string& key, std::string_view origin) {
  std::vector<std::string> names;
  for (const Setting& setting : all_settings()) names.emplace_back(setting.name);
  const std::string nearest = nearest_word(key, names);
  throw InputError(fmt::format("{} has the unknown setting \"{}\"; {}", origin, key,
                               nearest.empty() ? "\"cairnn train --help\" lists the settings"
                                               : fmt::format("did you mean \"{}\"?", nearest)));
}

/// A run's own settings may come from a later release, while a user's may hold a slip.
enum class Author { run, user };

TrainSettings settings_of_json(std::string_view json, std::string_view origin, Author author) {
  nlohmann::json object = text::parse_json(
      json, origin, author == Author::user ? text::NonFinite::word : text::NonFinite::null);
  if (!object.is_object()) {
    throw InputError(
        fmt::format(R"({} must hold a JSON object, such as {{"hidden_size": 256}})", origin));
  }
  if (object.contains("params") && object["params"].is_object()) {
    nlohmann::json params = object["params"];
    params.emplace("encoding", object["encoding"]);
    object = std::move(params);
  }

  TrainSettings settings;
  for (const auto& item : object.items()) {
    const std::string key =
        with_underscores(item.key().substr(item.key().starts_with("--") ? 2 : 0));
    const std::optional<Setting> setting = find_setting(key);
    if (!setting && author == Author::user && key != "vocab_size") refuse_config_key(key, origin);
    if (!setting || item.value().is_null()) continue;
    if (author == Author::run && setting->scope == SettingScope::invocation) continue;

    const std::string subject = fmt::format("\"{}\" in {}", item.key(), origin);
    const bool is_list = item.value().is_array() && key == "init_map";
    for (const auto& value : is_list ? item.value() : nlohmann::json::array({item.value()})) {
      if (value.is_structured()) throw InputError(subject + " must be a single value");
      assign_setting(settings, *setting, subject, as_typed(value));
    }
  }
  return settings;
}

}  // namespace

bool TrainSettings::given(std::string_view name) const {
  if (!find_setting(name)) throw std::logic_error(fmt::format("{} is not a setting", name));
  return given_names.contains(name);
}

DeviceChoice TrainSettings::device_choice() const {
  return {device, {.threads = threads, .precision = parse_precision("--precision", precision)}};
}

text::CorpusOptions TrainSettings::corpus_options() const {
  constexpr std::int64_t kTestCharacters = 1000;
  text::CorpusOptions options;
  options.format = {.encoding = encoding, .keep_newlines = newlines == "keep"};
  if (test) options.max_characters = kTestCharacters;
  return options;
}

void TrainSettings::require_data_file() const {
  std::error_code other_problem;  // opening the file names it
  if (data_file == "-" || std::filesystem::exists(data_file, other_problem) || other_problem)
    return;
  if (given("data_file")) {
    throw InputError(fmt::format("--data_file {} does not exist; check the path", data_file));
  }
  throw InputError(fmt::format(
      "{}, {}, is not there; name the text with --data_file",
      data_file == TrainSettings().data_file ? "the default corpus" : "the run's corpus",
      data_file));
}

std::vector<Flag> train_flags() { return flags_of_groups(false); }

std::vector<Flag> train_step_flags() { return flags_of_groups(true); }

TrainSettings read_settings(const Arguments& arguments) {
  TrainSettings settings;
  if (arguments.declares("config") && arguments.given("config")) {
    const std::string path = arguments.required("config");
    settings = settings_of_json(text::read_json_text(path, "cp1252"), path, Author::user);
  }
  for (const Setting& setting : all_settings()) {
    if (!arguments.declares(setting.name) || !arguments.given(setting.name)) continue;
    copy_setting(setting, TrainSettings(), settings);  // a list replaces that of --config
    for (const std::string& text : arguments.all(setting.name)) {
      assign_setting(settings, setting, fmt::format("--{}", setting.name), text);
    }
  }
  return settings;
}

TrainSettings parse_saved_settings(std::string_view json, std::string_view origin) {
  return settings_of_json(json, origin, Author::run);
}

TrainSettings layer_settings(const TrainSettings& asked, const TrainSettings& saved) {
  TrainSettings settings = asked;
  for (const Setting& setting : all_settings()) {
    if (setting.scope == SettingScope::invocation || asked.given(setting.name)) continue;
    copy_setting(setting, saved, settings);
  }
  return settings;
}

nlohmann::ordered_json settings_json(const TrainSettings& settings, std::int64_t vocab_size) {
  nlohmann::ordered_json json;
  for (const Setting& setting : all_settings()) {
    if (setting.scope == SettingScope::invocation) continue;
    json[std::string(setting.name)] = setting_value(settings, setting);
  }
  json["vocab_size"] = vocab_size;
  // A file's name need not be UTF-8, but JSON must be.
  using Json = nlohmann::ordered_json;
  return Json::parse(json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string settings_text(const TrainSettings& settings, std::int64_t vocab_size) {
  return settings_json(settings, vocab_size).dump(2, ' ', true) + '\n';
}

std::vector<SettingChange> diff_settings(const TrainSettings& before, const TrainSettings& after) {
  std::vector<SettingChange> changes;
  for (const Setting& setting : all_settings()) {
    if (setting.scope == SettingScope::invocation) continue;
    SettingChange change{std::string(setting.name), setting.scope,
                         as_typed(setting_value(before, setting)),
                         as_typed(setting_value(after, setting))};
    if (change.before != change.after) changes.push_back(std::move(change));
  }
  return changes;
}

std::string describe_changes(const std::vector<SettingChange>& changes) {
  std::string text;
  for (const SettingChange& change : changes) {
    text += fmt::format("{}--{} {} -> {}", text.empty() ? "" : ", ", change.name, change.before,
                        change.after);
  }
  return text;
}

}  // namespace cairnn::cli
