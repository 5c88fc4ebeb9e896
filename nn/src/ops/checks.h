#pragma once

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/core/error.h"
#include "cairnn/nn/tape.h"

namespace cairnn {

inline bool is_float(const Var& var) {
  return var && var.dtype() == DType::f32 && var.shape().rank() > 0;
}

inline bool is_ids(const Var& var) { return var && var.dtype() == DType::i32; }

/// Of either type, with something in it.
inline bool is_filled(const Var& var) {
  return var && var.shape().rank() > 0 && var.shape().elements() > 0;
}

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

/// An axis of `x` that may count from the end, or of a shape that has `extra` more.
inline int axis_of(const Var& x, int axis, std::string_view operation, int extra = 0) {
  const int rank = x.shape().rank() + extra;
  require(is_filled(x) && axis >= -rank && axis < rank,
          std::string(operation) + ": needs a tensor with an axis " + std::to_string(axis), {x});
  return axis < 0 ? axis + rank : axis;
}

/// A metric's name becomes a key in the curves, beside the `taken` ones and the log's own.
inline void require_metric_name(const std::string& name, std::vector<std::string> taken) {
  taken.insert(taken.end(), {"", "step", "split", "time", "epoch", "loss", "learning_rate",
                             "gradient_norm", "save_stall_ms"});
  const auto is_plain = [](unsigned char c) { return c == '_' || (c < 0x80 && std::isalnum(c)); };
  if (std::ranges::all_of(name, is_plain) && std::ranges::count(taken, name) == 0) return;
  throw InputError("a metric cannot be named '" + name +
                   "': it needs a name of its own, of letters, digits and underscores");
}

}  // namespace cairnn
