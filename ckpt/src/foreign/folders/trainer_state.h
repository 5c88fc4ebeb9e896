#pragma once

#include "format/source.h"

namespace cairnn::ckpt {

inline constexpr std::string_view kTrainerStateName = "trainer_state.json";

/// The numbers and texts at the top level of a Hugging Face Trainer's state, if `folder` has one,
/// with keys such as "trainer_state/global_step". Nothing else is kept in memory, however long its
/// history.
std::map<std::string, Scalar> read_trainer_state(FileSystem& files, const Path& folder);

}  // namespace cairnn::ckpt
