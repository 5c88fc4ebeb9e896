#pragma once

#include <filesystem>

#include "cairnn/ckpt/error.h"

namespace cairnn::lm {

/// For a public call: what std::filesystem throws becomes one of our errors.
auto with_file_errors(const auto& work) try {
  return work();
} catch (const std::filesystem::filesystem_error& error) {
  throw ckpt::IoError("cannot use " + error.path1().string(), error.code().value());
}

}  // namespace cairnn::lm
