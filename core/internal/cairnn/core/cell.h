#pragma once

// The one table of recurrent cells. Code asks it about a cell, and compares cells only to choose a
// kernel, in a switch with no default.

#include <array>
#include <cstdint>
#include <string_view>

#include "cairnn/core/kernels.h"

namespace cairnn {

struct CellDescription {
  Cell cell;
  std::string_view name;          ///< in settings and checkpoints
  std::string_view family;        ///< its name in programs that have just one variant of it
  std::string_view torch_module;  ///< the class in torch.nn that computes it, if there is one
  std::int64_t gates;             ///< each has `hidden` rows of the four parameters of a layer
  bool has_cell_state;            ///< whether it carries `c` beside `h`
};

inline constexpr std::array<CellDescription, 4> kCells = {{
    {Cell::rnn, "rnn", "rnn", "RNN", 1, false},
    {Cell::lstm, "lstm", "lstm", "LSTM", 4, true},
    {Cell::gru, "gru", "gru", "GRU", 3, false},
    {Cell::gru_reset_before, "gru_reset_before", "gru", "", 3, false},
}};

/// The rows are in the order of the enumeration. A cell that has none throws.
constexpr const CellDescription& describe(Cell cell) {
  return kCells.at(static_cast<std::size_t>(cell));
}

}  // namespace cairnn
