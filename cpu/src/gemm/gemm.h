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

/// The multiply-adds that repay handing work to another thread.
constexpr Index kLeastProductWork = 200'000;

/// The grid, cut at the given grains, whose slowest task is fastest. It counts the arithmetic and
/// the inputs that a task fetches.
Grid choose_grid(int tasks, Index rows, Index row_grain, Index columns, Index column_grain);

/// Matrix products in one precision. Functions that take a `task` run on the calling thread,
/// inside that task of the team, and use its scratch space. The others run the team.
class Gemm {
 public:
  /// In the place of a task, it has the call run the team.
  static constexpr int kWholeTeam = -1;
  static constexpr Index kNoPanel = -1;
  /// A task's scratch space: a panel or its result, a left side, and a right side.
  static constexpr Index kPanelFloats = 576 * kWidestPanel;
  static constexpr Index kLeftFloats = 256 * 1024, kRightFloats = 576 * 1024;

  Gemm(const Simd& simd, Team& team, Precision precision, Allocator& allocator = heap());

  const Simd& simd() const { return simd_; }
  Team& team() const { return team_; }
  Precision precision() const { return precision_; }
  Format format() const { return format_; }
  Index panel_width() const { return kPanelVectors * simd_.lanes; }

  /// Panels of at most `vectors` vectors.
  Panels cut(Index columns, Index vectors = kPanelVectors) const;
  /// The layout, still without memory, in which each panel holds its columns of `gates` matrices.
  Packed layout(Index depth, const Panels& panels, Index gates = 1) const;
  /// The same for a right side that needs no memory, only its `source`. It is for fp32 alone. Its
  /// panels are a multiple of `parts`, if there are enough columns.
  Packed in_place(Storage storage, Index depth, Index columns, Index parts, Index gates = 1) const;
  /// Fills some panels from a matrix [depth, columns], or one gate's part from its transpose.
  void pack(Matrix from, const Packed& to, Range panels) const;
  void pack_transposed(const SpacedRows& from, const Packed& to, Range panels,
                       Index gate = 0) const;
  /// Fills some of the depth of all panels from the source. It starts at an even index.
  void pack_depth(const Packed& to, Range depth) const;

  float* left_room(int task) const { return scratch_.from(task, kPanelFloats).data; }
  std::span<float> right_room(int task) const {
    return {left_room(task) + kLeftFloats, kRightFloats};
  }
  /// The most rows of a left side that its room takes at once.
  static Index most_rows(Index depth);
  /// `x` [rows, depth] as a left side: itself, or a copy in `room`, with padded strides.
  Left convert(Matrix x, Index rows, Index depth, float* room) const;
  /// The same for `x` [depth, rows], which is to meet that many columns.
  Left convert_transposed(Matrix x, Index rows, Index depth, Index columns, float* room) const;
  void multiply(const PanelProduct& product) const { multiply_(product); }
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

 private:
  void multiply(int task, const Linear& linear, Range all_rows, Range panels) const;
  void multiply_in_place(const PanelProduct& product, const Packed& right, Range columns) const;

  const Simd& simd_;
  Team& team_;
  Precision precision_;
  Format format_;
  void (*multiply_)(const PanelProduct&);
  Buffer scratch_;  ///< a row for each task
};

}  // namespace cairnn::cpu
