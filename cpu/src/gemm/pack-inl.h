// Moving matrices: packing for products, transposing, and sums of rows.

#include "base/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

/// To the nearest bf16, ties to even. The low half of each lane becomes zero.
HWY_INLINE Vec round_to_bf16(Vec v) {
  // A NaN's payload could carry into its sign, so it is replaced.
  const auto bits = hn::BitCast(kWords, hn::IfThenElse(hn::IsNaN(v), splat(__builtin_nanf("")), v));
  const auto odd = hn::ShiftRight<16>(bits) & hn::Set(kWords, 1);
  return hn::BitCast(kFloats, (bits + odd + hn::Set(kWords, 0x7FFF)) & hn::Set(kWords, 0xFFFF0000));
}

HWY_INLINE Vec pair_up(Vec first, Vec second) {
  const auto low = hn::ShiftRight<16>(hn::BitCast(kWords, round_to_bf16(first)));
  return hn::Or(hn::BitCast(kFloats, low), round_to_bf16(second));
}

/// The vector at `offset` in a row of `count` floats that goes on with zeros.
HWY_INLINE Vec load_padded(const float* row, Index offset, Index count) {
  if (offset + kLanes <= count) return Whole{offset}.load(row);
  return offset < count ? Part{offset, count - offset}.load(row) : hn::Zero(kFloats);
}

/// The vector at `offset` in the converted form of a row that is summed along.
HWY_INLINE Vec load_converted(Format format, const float* row, Index offset, Index count) {
  if (format == Format::paired) {
    Vec even, odd;
    unzip(load_padded(row, 2 * offset, count), load_padded(row, 2 * offset + kLanes, count), even,
          odd);
    return pair_up(even, odd);
  }
  const Vec v = load_padded(row, offset, count);
  return format == Format::rounded ? round_to_bf16(v) : v;
}

inline void pack_rows(Format format, Matrix from, Index rows, Index columns, Matrix to) {
  for (Index row = 0; row < packed_depth(format, rows); ++row) {
    for_vectors(columns, [&](auto at) HWY_ATTR {
      Vec v = at.load(from.row(format == Format::paired ? 2 * row : row));
      if (format == Format::rounded) v = round_to_bf16(v);
      if (format == Format::paired) {
        v = pair_up(v, 2 * row + 1 < rows ? at.load(from.row(2 * row + 1)) : hn::Zero(kFloats));
      }
      Whole{at.offset}.store(v, to.row(row));
    });
  }
}

inline void pack_columns(Format format, Matrix from, Index rows, Index columns, Matrix to) {
  for (Index row = 0; row < rows; ++row) {
    for (Index offset = 0; offset < packed_depth(format, columns); offset += kLanes) {
      Whole{offset}.store(load_converted(format, from.row(row), offset, columns), to.row(row));
    }
  }
}

/// Each round moves one bit of the lane's number into the vector's.
HWY_INLINE void transpose_square(const float* from, Index from_stride, float* to, Index to_stride) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) square[i] = Whole{i * from_stride}.load(from);
#pragma GCC unroll 4
  for (int done = 1; done < kLanes; done *= 2) {
    Vec next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      unzip(square[2 * i], square[2 * i + 1], next[i], next[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) Whole{i * to_stride}.store(square[i], to);
}

/// Transposes the converted square at (row, offset) of `from` [rows, columns], padded with zeros.
inline void transpose_padded(Format format, Matrix from, Index rows, Index columns, Index row,
                             Index offset, Matrix to) {
  HWY_ALIGN float staged[kLanes * kLanes];
  Matrix square = from.from(row, offset);
  if (format != Format::fp32 || row + kLanes > rows || offset + kLanes > columns) {
    square = {staged, kLanes};
    for (Index i = 0; i < kLanes; ++i) {
      const Vec v = row + i < rows ? load_converted(format, from.row(row + i), offset, columns)
                                   : hn::Zero(kFloats);
      Whole{}.store(v, square.row(i));
    }
  }
  transpose_square(square.data, square.stride, to.data, to.stride);
}

inline void pack_transposed(Format format, Matrix from, Index rows, Index columns, Matrix to) {
  const Index depth = packed_depth(format, columns);
  HWY_ALIGN float last[kLanes * kLanes];
  for (Index row = 0; row < rows; row += kLanes) {
    Index offset = 0;
    for (; offset + kLanes <= depth; offset += kLanes) {
      transpose_padded(format, from, rows, columns, row, offset, to.from(offset, row));
    }
    if (offset == depth) continue;
    transpose_padded(format, from, rows, columns, row, offset, {last, kLanes});
    pack_rows(Format::fp32, {last, kLanes}, depth - offset, kLanes, to.from(offset, row));
  }
}

inline void add_transposed(Matrix from, Index rows, Index columns, Matrix to) {
  HWY_ALIGN float square[kLanes * kLanes];
  for (Index column = 0; column < columns; column += kLanes) {
    for_vectors(rows, [&](auto at) HWY_ATTR {
      transpose_padded(Format::fp32, from, rows, columns, at.offset, column, {square, kLanes});
      for (Index i = 0; i < std::min(kLanes, columns - column); ++i) {
        float* sums = to.row(column + i);
        at.store(at.load(sums) + Whole{i * kLanes}.load(square), sums);
      }
    });
  }
}

inline void add_rows(Matrix from, Index rows, Index columns, float* sums) {
  Index row = 0;
  for (; row + 4 <= rows; row += 4) {
    for_vectors(columns, [&](auto at) HWY_ATTR {
      const Vec four = (at.load(from.row(row)) + at.load(from.row(row + 1))) +
                       (at.load(from.row(row + 2)) + at.load(from.row(row + 3)));
      at.store(at.load(sums) + four, sums);
    });
  }
  for (; row < rows; ++row) {
    for_vectors(columns,
                [&](auto at) HWY_ATTR { at.store(at.load(sums) + at.load(from.row(row)), sums); });
  }
}

inline void scatter_rows(Matrix from, Index rows, Index columns, const std::int32_t* ids,
                         Matrix to) {
  for (Index row = 0; row < rows; ++row) add_rows(from.from(row), 1, columns, to.row(ids[row]));
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
