#pragma once

#include "format/source.h"

namespace cairnn::ckpt {

inline constexpr std::string_view kTrainerStateName = "trainer_state.json";
/// The scalars of that file have keys such as "trainer_state/global_step".
inline constexpr std::string_view kTrainerStateScope = "trainer_state/";

/// The numbers and texts at the top level of a Hugging Face Trainer's state, if `folder` has one.
/// Nothing else is kept in memory, however long its history.
std::map<std::string, Scalar> read_trainer_state(FileSystem& files, const Path& folder);

template <typename T>
const T* find_trainer_value(const std::map<std::string, Scalar>& scalars, const char* key) {
  return find_scalar<T>(scalars, std::string(kTrainerStateScope) + key);
}

}  // namespace cairnn::ckpt
