#pragma once

#include <functional>
#include <string>

#include "cairnn/core/error.h"

namespace cairnn::testing {

/// The message of the InputError that `action` throws, or "(accepted)".
inline std::string input_refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace cairnn::testing
