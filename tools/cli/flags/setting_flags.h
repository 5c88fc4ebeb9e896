#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "cairnn/lm/model.h"
#include "cli/flags/flags.h"

// The flags that stand for lm::Settings, and that several commands share.
namespace cairnn::cli {

/// Those with these names or --help headings, or all of train's if there is none.
std::vector<Flag> setting_flags(std::initializer_list<std::string_view> names_or_groups = {});
/// `flags`, followed by --device, --threads and --precision.
std::vector<Flag> with_device_flags(std::vector<Flag> flags, const char* default_device = "auto");
/// --init_dir, --model_path, --vocab_file, --init_map and --unknown, followed by `flags`.
std::vector<Flag> with_model_flags(const std::vector<Flag>& flags);

/// The command line, over --config, for each setting that the command has a flag for. `json` takes
/// the value of --json from either.
lm::Settings read_settings(const Arguments& arguments, bool* json = nullptr);
/// Just --device, --threads and --precision, with the command's own defaults.
lm::Settings device_settings(const Arguments& arguments);
/// For "auto", the job's leader says what was chosen.
std::unique_ptr<Device> open_chosen_device(const lm::Settings& settings,
                                           Control* control = nullptr);

lm::ModelSource model_source(const Arguments& arguments);
text::Unknown unknown_rule(const Arguments& arguments);

/// Runs `job` in each replica that the settings or a launcher ask for, and returns its exit code.
int run_as_replicas(const Arguments& arguments, std::vector<const char*> command,
                    lm::Settings settings, const std::function<int(Control&)>& job);

}  // namespace cairnn::cli
