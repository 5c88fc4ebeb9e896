#pragma once

#include <map>
#include <string>
#include <string_view>

#include "files/io.h"

namespace cairnn::ckpt {

inline constexpr std::string_view kTrainerStateName = "trainer_state.json";
/// The scalars of that file have keys such as "trainer_state/global_step".
inline constexpr std::string_view kTrainerStateScope = "trainer_state/";

/// The numbers and texts at the top level of a Hugging Face Trainer's state, under their scope.
/// Nothing else is kept in memory, however long its history. Throws Malformed.
std::map<std::string, Scalar> parse_trainer_state(std::string_view text);

/// Of the file in `folder`; empty if there is none.
std::map<std::string, Scalar> read_trainer_state(FileSystem& files, const Path& folder);

}  // namespace cairnn::ckpt
