// The micro-kernel behind every matrix product. It cuts a product into tiles of a few rows by up to
// four vectors. A tile keeps its sums in registers and adds one outer product for each index of the
// depth, so that every value loaded feeds several multiply-adds.
//
// Invariant: each sum runs through the depth in order, so a tile's shape never changes its bits.

#include <utility>

#include "base/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

/// A tile's sums stay in registers: 24 of 32, or 12 of x86's 16 before AVX-512.
constexpr int kTileSums = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 12 : 24;
constexpr int tallest_tile(int vectors) { return std::min(kTileSums / vectors, 8); }

struct FloatDot {
  static HWY_INLINE Vec add(Vec a, Vec b, Vec sum) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    // Left to choose the form, GCC spills some of the sums.
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    return hn::MulAdd(a, b, sum);
#endif
  }
};

#if HWY_TARGET == HWY_AVX3
struct PairDot {
  static HWY_INLINE Vec add(Vec a, Vec b, Vec sum) {
    // Highway 1.0 has no target with this instruction.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

/// A round of a tile's loop adds this many outer products, and fetches this many addresses.
constexpr Index kRoundDepth = 4;
constexpr Index kRoundFetches = 2;

/// A few rows of a PanelProduct, in whole vectors.
struct Tile {
  Left left;
  const float* panel;
  Matrix start, result;
  Index depth, rounds;
  std::uintptr_t fetch;
  Index fetch_stride;
};

/// `left(i)` is row i's factor.
template <class Dot, int kRows, int kVectors, class Factors>
HWY_INLINE void add_outer_product(const Factors& left, const float* panel,
                                  Vec (&sums)[kRows][kVectors]) {
  // The shorter side is held in registers while the longer passes by.
  if constexpr (kRows < kVectors) {
    Vec held[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) held[i] = splat(left(i));
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const Vec passing = Whole{j * kLanes}.load(panel);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) sums[i][j] = Dot::add(held[i], passing, sums[i][j]);
    }
  } else {
    Vec held[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) held[j] = Whole{j * kLanes}.load(panel);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const Vec passing = splat(left(i));
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] = Dot::add(passing, held[j], sums[i][j]);
    }
  }
}

/// Hides where a pointer came from, or the compiler keeps each offset from it in a register.
template <class T>
HWY_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <int kVectors>
HWY_INLINE void fetch_result(const Tile& tile, int row) {
#pragma GCC unroll 4
  for (Index k = 0; k < kVectors * kLanes; k += kLine) fetch_to_write(tile.result.row(row) + k);
}

/// Takes all whole rounds. With constant offsets, a product needs a fifth fewer instructions, and
/// their count sets the pace of a core that runs two threads.
template <class Dot, bool kAlongRows, int kRows, int kVectors>
HWY_INLINE void add_rounds(const Tile& tile, Vec (&sums)[kRows][kVectors]) {
  constexpr Index kWidth = kVectors * kLanes;
  constexpr int kRuns = kAlongRows ? kRows : kRoundDepth;
  const Index between_runs = kAlongRows ? tile.left.row_stride : tile.left.depth_stride;
  const Index advance = kRoundDepth * (kAlongRows ? 1 : between_runs);
  const float* runs[kRuns];
#pragma GCC unroll 8
  for (int run = 0; run < kRuns; ++run) runs[run] = tile.left.data + run * between_runs;
  const float* panel = tile.panel;
  std::uintptr_t fetch = tile.fetch;
  const Index fetch_stride = tile.fetch_stride;
  // The processor drops the last fetches of a long burst, so the result's come two rows at a time.
#pragma GCC unroll 1
  for (int row = 0; row < kRows; row += 2) {
    const Tile& again = *opaque(&tile);
    fetch_result<kVectors>(again, row);
    fetch_result<kVectors>(again, std::min(row + 1, kRows - 1));
    const Index rounds = row + 2 < kRows ? again.rounds * (row + 2) / 8 : again.rounds;
    const float* end = again.panel + rounds * kRoundDepth * kWidth;
    for (; panel != end; panel += kRoundDepth * kWidth) {
#pragma GCC unroll 4
      for (int k = 0; k < kRoundDepth; ++k) {
        if (k < kRoundFetches) {
          __builtin_prefetch(reinterpret_cast<const void*>(fetch + k * fetch_stride), 0, 2);
        }
        add_outer_product<Dot>([&](int i) { return kAlongRows ? runs[i][k] : runs[k][i]; },
                               panel + k * kWidth, sums);
      }
#pragma GCC unroll 8
      for (const float*& run : runs) run = opaque(run + advance);
      fetch += kRoundFetches * fetch_stride;
    }
  }
}

template <class Dot, int kRows, int kVectors>
void multiply_tile(const Tile& shared) {
  Vec sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(kFloats);
  }
  Index done = 0;
  // Small tiles wait for their sums or their weights, so they are not worth the code.
  if constexpr (3 * kRows * kVectors >= 2 * kTileSums) {
    if (shared.left.depth_stride == 1) {
      add_rounds<Dot, true>(shared, sums);
    } else {
      add_rounds<Dot, false>(shared, sums);
    }
    done = shared.rounds * kRoundDepth;
  } else {
    for (int row = 0; row < kRows; ++row) fetch_result<kVectors>(shared, row);
  }
  const Tile& tile = *opaque(&shared);
  for (; done < tile.depth; ++done) {
    const Left left = tile.left.from(0, done);
    add_outer_product<Dot>([&](int i) { return left.data[i * left.row_stride]; },
                           tile.panel + done * kVectors * kLanes, sums);
  }

  const Matrix start = tile.start, result = tile.result;
  if (start) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] += Whole{j * kLanes}.load(opaque(start.row(i)));
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) Whole{j * kLanes}.store(sums[i][j], opaque(result.row(i)));
  }
}

using TileKernel = void (*)(const Tile&);

template <class Dot, int kVectors, int... kShorter>
constexpr std::array<TileKernel, 8> tile_kernels(std::integer_sequence<int, kShorter...>) {
  return {multiply_tile<Dot, kShorter + 1, kVectors>...};
}

template <class Dot, int kVectors>
constexpr auto kTileKernels =
    tile_kernels<Dot, kVectors>(std::make_integer_sequence<int, tallest_tile(kVectors)>());

/// Shares a product's prefetching among its tiles. A tile takes a part of a single run. Of several
/// rows, it takes one line's width, as far down as its fetches reach.
class FetchPlan {
 public:
  FetchPlan(const PanelProduct& product, Index tiles)
      : ahead_(product.ahead),
        further_(product.further),
        fetches_(std::max<Index>(product.depth / kRoundDepth * kRoundFetches, 1)) {
    if (ahead_.columns <= 0) return;
    // A burst of fetches holds up the product's own loads, so the first run is spread over the
    // tiles. It gets half if more is to follow: the processor can guess the rest of a run.
    const Index spread = (first_further() == nullptr ? tiles : tiles - tiles / 2) * fetches_;
    ahead_.columns = std::min(ahead_.columns, spread * kLine);
    first_stride_ = divide_up(ahead_.columns, spread);
  }

  void aim_next(Tile& tile) {
    Prefetch* next = ahead_.columns > 0 ? &ahead_ : first_further();
    if (next == nullptr) {
      tile.fetch = reinterpret_cast<std::uintptr_t>(tile.panel);
      tile.fetch_stride = 0;
      return;
    }
    tile.fetch = reinterpret_cast<std::uintptr_t>(next->from.row(next->row));
    const bool is_run = next->rows == 1;
    // Shorter strides keep the last part from overshooting.
    Index stride = is_run ? (next == &ahead_ ? first_stride_ : kLine) : next->from.stride;
    while (is_run && stride > 1 && stride / 2 * fetches_ >= next->columns) stride /= 2;
    tile.fetch_stride = sizeof(float) * stride;
    next->row += fetches_;
    if (next->row < next->rows) return;
    next->row = 0;
    const Index covered = is_run ? stride * fetches_ : kLine;
    next->from.data += covered;
    next->columns -= covered;
  }

 private:
  Prefetch* first_further() const {
    if (further_ == nullptr) return nullptr;
    for (Prefetch& each : *further_) {
      if (each.columns > 0) return &each;
    }
    return nullptr;
  }

  Prefetch ahead_;
  FetchQueue* further_;
  Index fetches_;  ///< of each tile
  Index first_stride_ = kLine;
};

/// For a tile whose last vector is not whole.
HWY_NOINLINE inline void multiply_ragged(TileKernel kernel, Tile& tile, int rows, Index columns) {
  HWY_ALIGN float room[8 * kPanelVectors * kLanes];
  const Matrix spill{room, kPanelVectors * kLanes};
  const Matrix start = std::exchange(tile.start, {}), result = std::exchange(tile.result, spill);
  kernel(tile);
  tile.start = start;
  tile.result = result;
  for_vectors(columns, [&](auto at) HWY_ATTR {
    for (int i = 0; i < rows; ++i) {
      const Vec sum = Whole{at.offset}.load(spill.row(i));
      at.store(start ? sum + at.load(start.row(i)) : sum, result.row(i));
    }
  });
}

template <class Dot>
void multiply(const PanelProduct& product) {
  static constexpr std::array kKernels{kTileKernels<Dot, 1>, kTileKernels<Dot, 2>,
                                       kTileKernels<Dot, 3>, kTileKernels<Dot, 4>};
  const int vectors = static_cast<int>(divide_up(product.columns, kLanes));
  const bool ragged = product.columns % kLanes != 0;
  // Older processors divide 32 bits several times faster than 64.
  const int all_rows = static_cast<int>(product.rows);
  const int tiles = (all_rows + tallest_tile(vectors) - 1) / tallest_tile(vectors);
  if (tiles == 0) return;

  Tile tile{.left = product.left,
            .panel = product.panel,
            .start = product.start,
            .result = product.result,
            .depth = product.depth,
            .rounds = product.depth / kRoundDepth};
  FetchPlan fetches(product, tiles);
  const auto take_tiles = [&](int count, int rows) HWY_ATTR {
    for (; count > 0; --count) {
      const TileKernel kernel = kKernels[vectors - 1][rows - 1];
      fetches.aim_next(tile);
      ragged ? multiply_ragged(kernel, tile, rows, product.columns) : kernel(tile);
      tile.left.data += rows * tile.left.row_stride;
      tile.start.data += rows * tile.start.stride;
      tile.result.data += rows * tile.result.stride;
    }
  };
  const int taller = all_rows % tiles;
  take_tiles(taller, all_rows / tiles + 1);
  take_tiles(tiles - taller, all_rows / tiles);
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
