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

#if HWY_TARGET == HWY_AVX3
/// Both vectors in bf16, end to end. Highway 1.0 has no target with this instruction.
HWY_INLINE Vec narrowed(Vec first, Vec second) {
  asm("vcvtne2ps2bf16 %0, %1, %0" : "+v"(first.raw) : "v"(second.raw));
  return first;
}
#endif

HWY_INLINE Vec pair_up(Vec first, Vec second) {
#if HWY_TARGET == HWY_AVX3
  if (HWY_LIKELY(__builtin_cpu_supports("avx512bf16"))) {
    const auto halves = hn::Iota(kWords, 0) * hn::Set(kWords, 0x10001) + hn::Set(kWords, 16 << 16);
    const auto both = hn::BitCast(kWords, narrowed(first, second));
    return hn::BitCast(kFloats, decltype(both){_mm512_permutexvar_epi16(halves.raw, both.raw)});
  }
#endif
  const auto low = hn::ShiftRight<16>(hn::BitCast(kWords, round_to_bf16(first)));
  return hn::Or(hn::BitCast(kFloats, low), round_to_bf16(second));
}

/// The pairs of neighbours in two vectors laid end to end.
HWY_INLINE Vec pair_along(Vec first, Vec second) {
#if HWY_TARGET == HWY_AVX3
  if (HWY_LIKELY(__builtin_cpu_supports("avx512bf16"))) return narrowed(first, second);
#endif
  Vec even, odd;
  unzip(first, second, even, odd);
  return pair_up(even, odd);
}

/// The vector at `offset` in a row of `count` floats that goes on with zeros.
HWY_INLINE Vec load_padded(const float* row, Index offset, Index count) {
  if (offset + kLanes <= count) return Whole{offset}.load(row);
  return offset < count ? Part{offset, count - offset}.load(row) : hn::Zero(kFloats);
}

/// The vector at `offset` in the converted form of a row that is summed along.
HWY_INLINE Vec load_converted(Format format, const float* row, Index offset, Index count) {
  if (format == Format::paired) {
    return pair_along(load_padded(row, 2 * offset, count),
                      load_padded(row, 2 * offset + kLanes, count));
  }
  const Vec v = load_padded(row, offset, count);
  return format == Format::rounded ? round_to_bf16(v) : v;
}

HWY_FLATTEN inline void pack_rows(Format format, Matrix from, Index rows, Index columns,
                                  Matrix to) {
  // A loop for each format, so that the plain copy tests nothing.
  const auto pack = [&](Index count, const auto& convert) HWY_ATTR {
    for (Index row = 0; row < count; ++row) {
      float* packed = to.row(row);
      for_vectors(columns,
                  [&](auto at) HWY_ATTR { Whole{at.offset}.store(convert(row, at), packed); });
    }
  };
  if (format == Format::fp32) {
    return pack(rows, [from](Index row, auto at) HWY_ATTR { return at.load(from.row(row)); });
  }
  if (format == Format::rounded) {
    return pack(rows, [from](Index row, auto at)
                          HWY_ATTR { return round_to_bf16(at.load(from.row(row))); });
  }
  pack(rows / 2, [from](Index pair, auto at) HWY_ATTR {
    // A block's rows are too short for the processor to fetch ahead along them.
    __builtin_prefetch(from.row(2 * pair + 4) + at.offset);
    __builtin_prefetch(from.row(2 * pair + 5) + at.offset);
    return pair_up(at.load(from.row(2 * pair)), at.load(from.row(2 * pair + 1)));
  });
  to = to.from(rows / 2);
  pack(rows % 2, [last = from.row(rows - 1)](Index /*pair*/, auto at)
                     HWY_ATTR { return pair_up(at.load(last), hn::Zero(kFloats)); });
}

HWY_FLATTEN inline void pack_columns(Format format, Matrix from, Index rows, Index columns,
                                     Matrix to) {
  // Whole pairs of vectors need no tests.
  const Index plain = format == Format::paired ? columns / (2 * kLanes) * kLanes : 0;
  for (Index row = 0; row < rows; ++row) {
    const float* values = from.row(row);
    float* packed = to.row(row);
    Whole at;
    for (; at.offset < plain; at.offset += kLanes) {
      at.store(pair_along(at.load(values + at.offset), at.load(values + at.offset + kLanes)),
               packed);
    }
    for (; at.offset < packed_depth(format, columns); at.offset += kLanes) {
      at.store(load_converted(format, values, at.offset, columns), packed);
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

/// Transposes the converted square at `offset` in `count` rows of `columns` floats, padded with
/// zeros.
inline void transpose_padded(Format format, const float* const* rows, Index count, Index columns,
                             Index offset, Matrix to) {
  HWY_ALIGN float staged[kLanes * kLanes];
  for (Index i = 0; i < kLanes; ++i) {
    const Vec v = i < count ? load_converted(format, rows[i], offset, columns) : hn::Zero(kFloats);
    Whole{i * kLanes}.store(v, staged);
  }
  transpose_square(staged, kLanes, to.data, to.stride);
}

inline void pack_transposed(Format format, const SpacedRows& from, Index rows, Index columns,
                            Matrix to) {
  const Index depth = packed_depth(format, columns);
  HWY_ALIGN float last[kLanes * kLanes];
  for (Index row = 0; row < rows; row += kLanes) {
    const Index count = std::min(kLanes, rows - row);
    const float* starts[kLanes] = {};
    Matrix square;
    from.for_runs({row, row + count}, [&](Range run, Matrix some) {
      for (Index i = 0; i < run.size(); ++i) starts[run.begin - row + i] = some.row(i);
      if (run.size() == kLanes && format == Format::fp32) square = some;
    });
    Index offset = 0;
    for (; offset + kLanes <= depth; offset += kLanes) {
      if (square) {
        transpose_square(square.data + offset, square.stride, to.row(offset) + row, to.stride);
      } else {
        transpose_padded(format, starts, count, columns, offset, to.from(offset, row));
      }
    }
    if (offset == depth) continue;
    transpose_padded(format, starts, count, columns, offset, {last, kLanes});
    pack_rows(Format::fp32, {last, kLanes}, depth - offset, kLanes, to.from(offset, row));
  }
}

inline void add_matrix(Matrix from, Index rows, Index columns, Matrix to) {
  for (Index row = 0; row < rows; ++row) {
    for_vectors(columns, [&](auto at) HWY_ATTR {
      at.store(at.load(to.row(row)) + at.load(from.row(row)), to.row(row));
    });
  }
}

inline void add_transposed(Matrix from, Index rows, Index columns, Matrix to) {
  HWY_ALIGN float strip[kLanes * kLanes];
  for (Index column = 0; column < columns; column += kLanes) {
    const Index count = std::min(kLanes, columns - column);
    for (Index row = 0; row < rows; row += kLanes) {
      const Index some = std::min(kLanes, rows - row);
      pack_transposed(Format::fp32, from.from(row, column), some, count, {strip, kLanes});
      add_matrix({strip, kLanes}, count, some, to.from(column, row));
    }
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
  for (Index row = 0; row < rows; ++row) add_matrix(from.from(row), 1, columns, to.from(ids[row]));
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
