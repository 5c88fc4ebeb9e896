#pragma once

#include <span>

#include "base/buffer.h"
#include "base/simd.h"
#include "threads/team.h"

namespace cairnn::cpu {

/// Columns cut into panels of nearly equal width, in whole vectors.
struct Panels {
  static constexpr int kFractionBits = 32;

  Index columns = 0;
  Index count = 0;
  Index lanes = 1;
  /// Vectors a panel, in fixed point: each time step asks for each panel, and division is slow.
  Index pitch = 0;

  Range padded(Index index) const {
    return {(index * pitch >> kFractionBits) * lanes,
            ((index + 1) * pitch >> kFractionBits) * lanes};
  }
  Range operator[](Index index) const {
    const Range whole = padded(index);
    return {whole.begin, std::min(whole.end, columns)};
  }
};

/// How a right side is read. One that meets few rows does not repay packing, and stays in place.
enum class Storage { packed, in_place, in_place_transposed };

/// A product's right side [depth, columns]. Its panels lie end to end.
struct Packed {
  float* data = nullptr;
  Index depth = 0;  ///< before packing
  Panels panels;
  Index gates = 1;
  Index panel_size = 0;  ///< of the widest
  Storage storage = Storage::packed;
  SpacedRows source;  ///< what it stands for, with all its gates

  Matrix panel(Index index) const {
    return {data + index * panel_size, gates * panels.padded(index).size()};
  }
  Index size() const { return panels.count * panel_size; }
};

/// For y = x weight^T + bias, with x [rows, inputs]: dweight += dy^T x, and dbias += dy's rows.
/// Either may be absent. With `ids` for a one-hot x, dweight is transposed.
struct WeightGradient {
  Matrix dy, x;
  SpacedRows dweight;
  float* dbias = nullptr;
  Index outputs = 0;
  Index inputs = 0;
  const std::int32_t* ids = nullptr;
  Index first_row = 0;      ///< x is zero above it
  bool overwrites = false;  ///< dweight, instead of adding to it
};

/// Matrix products in one precision. Functions that take a `task` run on the calling thread,
/// inside that task of the team, and use its scratch space. The others run the team.
class Gemm {
 public:
  static constexpr std::size_t kMostGradients = 3;
  /// In the place of a task, it has the call run the team.
  static constexpr int kWholeTeam = -1;
  static constexpr Index kNoPanel = -1;

  Gemm(const Simd& simd, Team& team, Precision precision, Allocator& allocator = heap());

  const Simd& simd() const { return simd_; }
  Team& team() const { return team_; }
  Precision precision() const { return precision_; }
  Format format() const { return format_; }
  Index panel_width() const { return kPanelVectors * simd_.lanes; }

  /// Panels of at most `vectors` vectors, as a multiple of `parts` if there are enough columns.
  Panels cut(Index columns, Index parts = 1, Index vectors = kPanelVectors) const;
  /// The layout, still without memory, in which each panel holds its columns of `gates` matrices.
  Packed layout(Index depth, const Panels& panels, Index gates = 1) const;
  /// The same for a right side that needs no memory, only its `source`. It is for fp32 alone.
  Packed in_place(Storage storage, Index depth, Index columns, Index parts, Index gates = 1) const;
  /// Fills some panels from a matrix [depth, columns], or one gate's part from its transpose.
  void pack(Matrix from, const Packed& to, Range panels) const;
  void pack_transposed(const SpacedRows& from, const Packed& to, Range panels,
                       Index gate = 0) const;
  /// Fills some of the depth of all panels from the source. It starts at an even index.
  void pack_depth(const Packed& to, Range depth) const;

  /// The most rows of a left side that `convert` takes at once.
  static Index most_rows(Index depth);
  /// `x` in the products' format. It stays valid until the task's next call.
  Left convert(int task, Matrix x, Index rows, Index depth) const;
  /// Room for the result of one panel of `right`, in as many rows as it may meet at once.
  Matrix panel_result(int task, const Packed& right = {}) const;
  /// Completes `product`, of which the panel and depth are left out, with one panel of `right`.
  /// Unless `next` is kNoPanel, it fetches the weights ahead, up to those of that panel.
  void multiply_panel(PanelProduct product, const Packed& right, Index panel, Index next) const;

  /// y [rows, columns] = x right + bias. The bias may be null, and is if `right` is in place.
  struct Linear {
    Matrix x;
    Packed right;
    float* bias = nullptr;
    Matrix y;
    Index rows = 0;
  };
  void multiply(const Linear& linear, int task = kWholeTeam) const;

  /// y [rows, columns] = left right, always in fp32, for a right side that is used only once.
  struct Unpacked {
    Left left;
    Matrix right;
    bool right_is_transposed = false;
    Matrix y;
    Index rows = 0, depth = 0, columns = 0;
  };
  void multiply_unpacked(int task, const Unpacked& problem) const;

  /// It takes at most kMostGradients, which are best given together if they share dy.
  void add_gradients(std::span<const WeightGradient> gradients, Index rows,
                     int task = kWholeTeam) const;

 private:
  void multiply(int task, const Linear& linear, Range all_rows, Range panels) const;
  void multiply_in_place(const PanelProduct& product, const Packed& right, Range columns) const;
  /// The part of a weight gradient that a task makes at once.
  struct GradientBlock {
    const WeightGradient* of = nullptr;
    Range rows, outputs, inputs;
    /// If given, where x is packed for all the blocks of these rows; and whether one has done so.
    float* packed_x = nullptr;
    bool is_x_packed = false;

    Matrix dy() const { return of->dy.from(rows.begin, outputs.begin); }
    Matrix x() const { return of->x.from(rows.begin, inputs.begin); }
  };
  /// Makes part `part` of `parts` of each gradient.
  void add_gradients(int task, std::span<const WeightGradient> gradients, Index rows, int parts,
                     int part) const;
  /// `dy` is the block's, made ready. Meanwhile it fetches the inputs of `next`.
  void add_gradient(int task, const GradientBlock& block, Left dy, const GradientBlock& next) const;
  Left convert_outputs(int task, const GradientBlock& block) const;

  const Simd& simd_;
  Team& team_;
  Precision precision_;
  Format format_;
  void (*multiply_)(const PanelProduct&);
  Buffer scratch_;  ///< a row for each task
};

}  // namespace cairnn::cpu
