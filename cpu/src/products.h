#pragma once

#include <span>

#include "buffer.h"
#include "simd/simd.h"
#include "team.h"

namespace cairnn::cpu {

/// A product's right side, as panels [depth, width] that lie end to end.
struct Packed {
  float* data = nullptr;
  Index depth = 0;  ///< before packing
  Index width = 0;
  Index panels = 0;
  Index panel_size = 0;

  Matrix panel(Index index) const { return {data + index * panel_size, width}; }
  Index size() const { return panels * panel_size; }
};

/// For y = x weight^T + bias, with x [rows, inputs]: dweight += dy^T x, and dbias += dy's rows.
/// Either may be absent.
struct WeightGradient {
  Matrix dy, x, dweight;
  float* dbias = nullptr;
  Index outputs = 0;
  Index inputs = 0;
};

/// Matrix products in one precision. Functions that take a `task` run on the calling thread,
/// inside that task of the team, and use its scratch space. The others run the team.
class Products {
 public:
  Products(const Simd& simd, Team& team, Precision precision);

  const Simd& simd() const { return simd_; }
  Team& team() const { return team_; }
  Format format() const { return format_; }
  Index panel_width() const { return kPanelVectors * simd_.lanes; }

  /// The layout, still without memory, of `panels` panels.
  Packed layout(Index depth, Index panels, Index width) const;
  /// The same for a plain matrix [depth, columns].
  Packed layout(Index depth, Index columns) const {
    return layout(depth, divide_up(columns, panel_width()), panel_width());
  }
  /// Fills some panels from a matrix [depth, columns], or from its transpose.
  void pack(Matrix from, Index columns, const Packed& to, Range panels) const;
  void pack_transposed(Matrix from, Index columns, const Packed& to, Range panels) const;

  /// The most rows of a left side that `convert` takes at once.
  static Index most_rows(Index depth);
  /// `x` in the products' format. It stays valid until the task's next call with that `slot`,
  /// which is 0 or 1.
  Left convert(int task, int slot, Matrix x, Index rows, Index depth) const;
  /// Room for `most_rows` rows of one panel's result.
  Matrix panel_result(int task) const;
  /// Completes `product`, of which the panel and depth are left out, with one panel of `right`.
  void multiply_panel(PanelProduct product, const Packed& right, Index panel) const;

  /// y [rows, columns] = x right + bias. The bias may be null.
  struct Linear {
    Matrix x;
    Packed right;
    float* bias = nullptr;
    Matrix y;
    Index rows = 0;
    Index columns = 0;
  };
  void multiply(const Linear& linear) const;
  void multiply(int task, const Linear& linear, Range panels) const;

  void add_gradients(std::span<const WeightGradient> gradients, Index rows) const;

 private:
  void add_gradient(int task, const WeightGradient& gradient, Range rows, Range outputs,
                    Range panels) const;

  const Simd& simd_;
  Team& team_;
  Format format_;
  void (*multiply_)(const PanelProduct&);
  Buffer scratch_;  ///< a row for each task
};

}  // namespace cairnn::cpu
