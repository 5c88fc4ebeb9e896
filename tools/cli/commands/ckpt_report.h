// How the ckpt commands tell what they left out, and that an order is a guess.

#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"

namespace cairnn::cli {

/// A list of {name, reason, may_hold_tensors}.
nlohmann::ordered_json left_out_json(const std::vector<ckpt::LeftOut>& left_out);

/// One escaped line for each reason, with the first few names that it applies to.
std::vector<std::string> left_out_lines(const std::vector<ckpt::LeftOut>& left_out);

/// Writes those lines to stderr.
void note_left_out(const std::vector<ckpt::LeftOut>& left_out);

/// Returns whether it had to.
bool warn_if_order_is_guess(const std::vector<ckpt::CheckpointInfo>& listed);

}  // namespace cairnn::cli
