#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <string>

#include "support/files.h"

namespace cairnn::testing {

inline std::filesystem::path foreign_fixture(const std::filesystem::path& name) {
  return fixture("foreign" / name);
}

/// Matches a function that throws `Error` with `text` in its message.
template <typename Error>
auto fails_saying(const std::string& text) {
  return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(text));
}

}  // namespace cairnn::testing
