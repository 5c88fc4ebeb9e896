#pragma once

// The one table of recurrent cells. Code asks it about a cell, and compares cells only to choose a
// kernel, in a switch with no default.

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "cairnn/core/kernels.h"

namespace cairnn {

/// A parameter that a cell has beside its two matrices and their biases.
struct CellVector {
  std::string_view name;
  std::int64_t per_unit;  ///< its size over the hidden size
  bool is_gain;           ///< it starts as ones; any other is a bias
};
inline constexpr std::size_t kMostCellVectors = 4;

inline constexpr std::array<CellVector, 4> kLayerNormVectors{
    {{"gain_ih", 4, true}, {"gain_hh", 4, true}, {"gain_c", 1, true}, {"bias_c", 1, false}}};
inline constexpr float kCellNormEpsilon = 1e-5F;

struct CellDescription {
  Cell cell;
  std::string_view name;          ///< in settings and checkpoints
  std::string_view family;        ///< its name in programs that have just one variant of it
  std::string_view torch_module;  ///< the class in torch.nn that computes it, if there is one
  std::int64_t gates;             ///< each has `hidden` rows of a layer's matrices and biases
  bool has_cell_state;            ///< whether it carries `c` beside `h`, and so may be projected
  std::string_view unlike_torch = {};  ///< without a torch_module: how it differs from the nearest
  std::span<const CellVector> vectors = {};
};

/// The table is a switch, so that a cell without a row does not compile.
constexpr CellDescription row_of_cell(Cell cell) {
  switch (cell) {
    case Cell::rnn:
      return {cell, "rnn", "rnn", "RNN", 1, false};
    case Cell::lstm:
      return {cell, "lstm", "lstm", "LSTM", 4, true};
    case Cell::gru:
      return {cell, "gru", "gru", "GRU", 3, false};
    case Cell::gru_reset_before:
      return {cell,
              "gru_reset_before",
              "gru",
              "",
              3,
              false,
              "they apply the reset gate before the recurrent product, and torch.nn.GRU after it"};
    case Cell::rnn_relu:
      return {cell, "rnn_relu", "rnn_relu", "RNN", 1, false};
    case Cell::layer_norm_lstm:
      return {cell,
              "layer_norm_lstm",
              "layer_norm_lstm",
              "",
              4,
              true,
              "they normalise their products and their cell state, and torch.nn.LSTM does not",
              kLayerNormVectors};
  }
  return {};
}

/// All rows, in the order of the enumeration.
template <int kCount = 0>
constexpr auto all_cells(auto... rows) {
  constexpr CellDescription next = row_of_cell(Cell{kCount});
  if constexpr (next.name.empty()) {
    return std::array{rows...};
  } else {
    return all_cells<kCount + 1>(rows..., next);
  }
}
inline constexpr auto kCells = all_cells();

/// It throws for a value that is no cell.
constexpr const CellDescription& describe(Cell cell) {
  return kCells.at(static_cast<std::size_t>(cell));
}

}  // namespace cairnn
