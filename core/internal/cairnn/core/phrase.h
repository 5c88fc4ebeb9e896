#pragma once

// For writing messages: it brings fmt and the errors along.

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "cairnn/core/error.h"

namespace cairnn {

/// What set_option_spelling was given, or null. A plug-in has a copy of its own.
OptionSpelling option_spelling();

/// Our own `text`, with each backquoted option, such as `seed`, as the program spells it.
std::string spelled(std::string_view text);

/// fmt::format for a message that names options. The arguments, which may be users' text, are
/// never respelt.
template <class... Args>
std::string phrase(fmt::format_string<Args...> format, Args&&... args) {
  const fmt::string_view text = format;
  return fmt::vformat(spelled({text.data(), text.size()}), fmt::make_format_args(args...));
}

}  // namespace cairnn
