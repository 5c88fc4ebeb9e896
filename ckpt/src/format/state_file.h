#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/ckpt/file_system.h"

namespace cairnn::ckpt {

/// TensorFlow's `checkpoint` file, with its paths as they are written.
struct StateFile {
  std::string latest;
  std::vector<std::string> all;
};

/// Reads protobuf text, or a single bare name as some PyTorch programs write. It never throws: a
/// line that makes no sense is skipped.
StateFile parse_state_file(std::string_view text);
std::string encode_state_file(const StateFile& state);

/// Nothing if the file is absent or names no checkpoint.
std::optional<StateFile> read_state_file(FileSystem& files, const Path& file);

}  // namespace cairnn::ckpt
