#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/lm/settings.h"

// A run's settings as it saves, reads and compares them. Failures are InputError.
namespace cairnn::lm {

/// What a setting is to a run.
enum class SettingScope {
  fixed,       ///< saved, and never changes: the model's shape, the split and the seed
  corpus,      ///< saved, and may change as long as the decoded text does not
  free,        ///< saved, and may change
  invocation,  ///< not saved
};

/// Holds values that a program has assigned to the rules for typed ones, and spells names as usual.
Settings checked(Settings settings);

/// Reads a param.json or a result.json, ours or tensorflow-char-rnn's. Its keys count as given. A
/// bad value is thrown or, if there is a `fault`, described there and passed over.
Settings read_saved_settings(const nlohmann::json& json, std::string_view origin,
                             std::string* fault = nullptr);

/// `asked`, with the run's own value for each saved setting that it does not give.
Settings layer_settings(const Settings& asked, const Settings& saved);

enum class Written { all, given };
/// The saved settings and vocab_size: a param.json, and result.json's "params".
nlohmann::ordered_json settings_json(const Settings& settings, std::int64_t vocab_size,
                                     Written written = Written::all);
/// As a run's files hold JSON: indented ASCII, with U+FFFD for a file name's stray bytes.
std::string file_text(const nlohmann::ordered_json& json);

struct SettingChange {
  std::string name;
  SettingScope scope = SettingScope::free;
  std::string before;
  std::string after;
  bool was_given = true;
};

/// The saved settings that differ.
std::vector<SettingChange> diff_settings(const Settings& before, const Settings& after);
/// Such as "`hidden_size` 128 -> 256, `seed` 0 -> 1".
std::string describe_changes(const std::vector<SettingChange>& changes);

}  // namespace cairnn::lm
