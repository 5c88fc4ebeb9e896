#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"

namespace cairnn::cli {

/// Such as "cairnn ckpt show PATH [TENSOR] [FLAG...]".
std::string usage_line(const Command& command);

std::string command_help(const Command& command);

/// Lists the commands of `family`, such as "ckpt", or all of them if it is empty.
std::string overview_help(const std::vector<Command>& commands, std::string_view family);

}  // namespace cairnn::cli
