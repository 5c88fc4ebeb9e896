#pragma once

// Kernels trust their ids, so each use of an i32 Var leaves a limit on the part of the input that
// it was copied from, and the host checks the inputs before they run.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/padded.h"

namespace cairnn {

/// A box within an input.
struct IdSource {
  int input;  ///< its node
  std::array<std::int64_t, View::kAxes> begin, end;
  bool keeps_layout = true;       ///< whether the Var's axes are still the box's
  int lengths = -1;               ///< an input of lengths, past which the Var shows none of it
  std::int64_t lengths_from = 0;  ///< the input's step from which they count
};

struct IdSources {
  std::vector<IdSource> boxes;
  std::int64_t computed_below = 0;  ///< a bound on those that come from no input

  void add(const IdSources& others);
  /// For a slice.
  IdSources cut(int axis, std::int64_t begin, std::int64_t end) const;
  /// For with_lengths, given the node of an input.
  void hide_past(int lengths);
  /// For a copy in another layout.
  IdSources rearranged() const;
};

struct IdRange {
  std::int64_t end;
  bool may_be_negative = false;
  std::optional<std::int32_t> blank = {};  ///< an id that CTC keeps for itself
  const char* noun = "id";
};

struct IdLimit {
  IdSource box;
  IdRange range;

  /// Throws InputError, naming the field, for an id of the input that is out of range. `host` has
  /// the input's values and padding in host memory, and `lengths` those that the box names.
  void require_met(const Padded& host, const std::int32_t* lengths, const std::string& field) const;
};

}  // namespace cairnn
