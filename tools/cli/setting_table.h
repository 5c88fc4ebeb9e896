#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "cli/flags/values.h"
#include "cli/train_settings.h"

namespace cairnn::cli {

/// One of train's flags. This is all that parsing, help, JSON and comparison know about it.
struct Setting {
  template <typename T>
  using Field = T TrainSettings::*;

  std::string_view name;
  std::variant<Field<bool>, Field<int>, Field<std::int64_t>, Field<double>, Field<std::string>,
               Field<std::optional<std::int64_t>>, Field<std::optional<double>>,
               Field<std::vector<std::string>>>
      field;
  SettingScope scope;
  std::string_view value;  ///< its placeholder in --help
  std::string_view help;
  Interval range;  ///< of a number
  /// For text: returns the value in its usual spelling, or throws InputError.
  std::string (*normalise)(std::string_view subject, std::string_view text) = nullptr;
};

struct SettingGroup {
  std::string_view title;
  bool shapes_step;
  std::span<const Setting> settings;
};

std::span<const SettingGroup> setting_groups();

/// The settings of all groups.
std::vector<Setting> all_settings();

}  // namespace cairnn::cli
