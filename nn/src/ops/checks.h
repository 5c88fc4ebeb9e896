#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "cairnn/core/error.h"
#include "cairnn/nn/tape.h"

namespace cairnn {

inline bool is_float(const Var& var) {
  return var && var.dtype() == DType::f32 && var.shape().rank() > 0;
}

inline bool is_ids(const Var& var) { return var && var.dtype() == DType::i32; }

/// Throws "<expectation>, but got f32 [2, 3], i32 [2]" unless `holds`.
inline void require(bool holds, std::string_view expectation, std::initializer_list<Var> got) {
  if (holds) return;
  std::string message = std::string(expectation) + ", but got";
  for (const Var& var : got) {
    message +=
        !var ? " nothing," : (is_ids(var) ? " i32 " : " f32 ") + var.shape().to_string() + ",";
  }
  message.pop_back();
  throw InputError(message);
}

}  // namespace cairnn
