#pragma once

#include <map>
#include <string>
#include <string_view>

namespace cairnn::testing {

/// Parses the bytes and reads all that they describe. Returns whether they were accepted. Refusing
/// them is fine; any other exception, or a broken promise of the parser's, is a fault.
using FuzzTarget = bool (*)(std::string_view input);

/// By name. Each has a corpus in tests/fixtures/fuzz/<name>.
const std::map<std::string, FuzzTarget>& fuzz_targets();

}  // namespace cairnn::testing
