#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "cairnn/lm/score.h"

namespace cairnn::cli {

/// Writes a result to stdout as it is, so names in it must have been through text::printable.
/// Throws std::system_error if that fails; a closed pipe then ends the program quietly.
void print(std::string_view text);
void print_line(std::string_view text);

/// Indented, or on one line. Bytes that are not UTF-8 become U+FFFD, and NaN becomes null.
void print_json(const nlohmann::ordered_json& value, bool one_line = false);

/// The keys loss, ppl, bpc, predictions, characters and model.
nlohmann::ordered_json score_json(const lm::Score& score, const lm::TrainedModel& model);

/// Write one line to stderr, as text::printable makes it. A failure to write is ignored.
void note(std::string_view text);
void warn(std::string_view text);

}  // namespace cairnn::cli
