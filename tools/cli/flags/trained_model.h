#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "cli/flags/flags.h"
#include "model/model_source.h"
#include "session/batch_runner.h"

// What the commands that use a trained model have in common.

namespace cairnn::cli {

/// --init_dir, --model_path, --vocab_file, --init_map and --unknown, followed by `flags`.
std::vector<Flag> with_model_flags(const std::vector<Flag>& flags);

/// The model that those flags name, as it is scored. Throws InputError if they name none.
lm::ModelRequest model_request(const Arguments& arguments);

text::Unknown unknown_rule(const Arguments& arguments);

/// The keys loss, ppl, bpc, predictions and model.
nlohmann::ordered_json score_json(const train::Score& score, const std::filesystem::path& model);

}  // namespace cairnn::cli
