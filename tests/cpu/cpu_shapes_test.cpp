// Shapes large enough to be cut into blocks and divided among threads, which a simulated device
// would take too long over.

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "cairnn/core/adam_update.h"
#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/error.h"
#include "cairnn/core/rnn_plan.h"
#include "device/device_suite.h"

namespace cairnn::testing {
namespace {

TEST_P(DeviceTest, EveryTileShapeMatchesTheReference) {
  for (std::int64_t rows = 1; rows <= 9; ++rows) {
    for (const std::int64_t outputs : {3, 16, 22, 48, 61, 64}) {
      for (const std::int64_t depth : {3, 8, 11}) {
        expect_linear_matches_reference(rows, depth, outputs);
        // The weights' gradient has that shape here, with its left side transposed.
        expect_linear_matches_reference(depth, outputs, rows);
      }
    }
  }
}

TEST_P(DeviceTest, ARowMayEndWhereItsMemoryEnds) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* pages = mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  float* end = static_cast<float*>(pages) + page / sizeof(float);
  ASSERT_EQ(mprotect(end, page, PROT_NONE), 0);
  for (std::int64_t count = 1; count <= 33; ++count) {
    const Tensor row{end - count, DType::f32, {count}};
    std::iota(end - count, end, 1.0F);
    kernels().scale(2, row, row);
    for (std::int64_t i = 0; i < count; ++i) EXPECT_EQ(row.as()[i], 2 * (i + 1));
  }
  munmap(pages, 2 * page);
}

TEST_P(DeviceTest, LinearLayersOfSeveralBlocksMatchTheReference) {
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    ASSERT_TRUE(reopen(precision));
    const double tolerance = precision == Precision::fp32 ? 1e-5 : 1e-2;
    expect_linear_matches_reference(531, 67, 35, tolerance);
    expect_linear_matches_reference(5, 1101, 70, tolerance);
    expect_linear_matches_reference(9, 40, 1101, tolerance);
    expect_linear_matches_reference(6, 530, 512, tolerance);
    expect_linear_matches_reference(1, 300, 200, tolerance);
  }
}

TEST_P(DeviceTest, WideCellsMatchTheReference) {
  for (const Cell cell : kAllCells) {
    const std::int64_t hidden = describe(cell).gates == 1 ? 531 : 277;
    expect_rnn_matches_reference({cell, 9, hidden, 1, 2, 2, cell == Cell::gru, true});
  }
}

TEST_P(DeviceTest, ManyStreamsMatchTheReference) {
  for (const Cell cell : kAllCells) {
    expect_rnn_matches_reference({cell, 3, 17, 2, 2, 203, false, true});
  }
}

TEST_P(DeviceTest, LongSequencesMatchTheReferenceAcrossChunks) {
  expect_rnn_matches_reference({Cell::lstm, 3, 5, 2, 1601, 1, false, false});
  expect_rnn_matches_reference({Cell::gru, 3, 5, 2, 401, 4, true, true});
}

RnnSpec with_every_option(RnnSpec spec, std::int64_t projection_size) {
  spec.bidirectional = spec.ragged = spec.resets = true;
  if (describe(spec.cell).has_cell_state) spec.projection_size = projection_size;
  return spec;
}

TEST_P(DeviceTest, LayerOptionsHoldAcrossChunks) {
  for (const Cell cell : kAllCells) {
    for (const bool training : {false, true}) {
      const RnnSpec spec = with_every_option({cell, 3, 7, 1, 401, 3, false, training}, 5);
      expect_plans_solve(spec, {random_problem(spec)});
    }
  }
  for (const bool bidirectional : {false, true}) {
    RnnSpec spec{Cell::lstm, 3, 5, 2, 801, 4, true, false};
    spec.bidirectional = bidirectional;
    spec.ragged = true;
    expect_rnn_matches_reference(spec);
  }
}

TEST_P(DeviceTest, WideCellsInBf16StayNearTheReference) {
  ASSERT_TRUE(reopen(Precision::bf16));
  expect_rnn_matches_reference({Cell::gru, 9, 277, 1, 2, 3, false, true}, kBf16RnnBound);
}

TEST_P(DeviceTest, FlatKernelsCoverLongRanges) {
  constexpr std::int64_t kRows = 203, kWidth = 257;
  const Shape shape{kRows, 1, kWidth};
  const DropoutMask mask{0.5F, 9, 0, upload_struct(std::uint32_t{0})};
  const Tensor ids = upload(std::vector<std::int32_t>(kRows, 1), {kRows});
  const Tensor table = upload(Doubles(2 * kWidth, 0.5), {2, kWidth});
  const Tensor a = blank(shape), b = blank(shape), totals = blank({2});
  kernels().embedding(table, ids, a);
  kernels().softmax_loss(a, ids, totals, {});
  EXPECT_TRUE(all_close(download(totals), {kRows * std::log(kWidth), kRows}));

  kernels().dropout(mask, a, a);
  kernels().copy_columns(a, 0, b, 0, kWidth);
  kernels().unary(Unary::relu, b, b);
  kernels().scale(3, b, b);
  kernels().unary_backward(Unary::relu, a, b, b);
  kernels().binary(Binary::add, a, b, b);
  kernels().embedding_backward(ids, b, table);
  Doubles sums(2 * kWidth, 0.5), moved(kRows * kWidth);
  double kept = 0;
  for (std::uint32_t i = 0; i < kRows * kWidth; ++i) {
    if (!is_kept(mask, 0, i / kWidth, 0, i % kWidth)) continue;
    sums[kWidth + i % kWidth] += 4;
    moved[i] = 0.75;
    ++kept;
  }
  EXPECT_TRUE(all_close(download(table), sums, 0));

  const AdamUpdate update{.values = a,
                          .gradients = b,
                          .first_moment = upload(Doubles(moved.size()), shape),
                          .second_moment = upload(Doubles(moved.size()), shape),
                          .tally = upload_struct(StepTally{.loss_count = 4}),
                          .state = upload_struct(StepState{.learning_rate = 0.25F})};
  kernels().adam_update(update);
  EXPECT_TRUE(all_close(download(a), moved));
  EXPECT_NEAR(download_struct(update.state).gradient_norm, std::sqrt(kept), 1e-4);
}

TEST_P(DeviceTest, KernelsFlushDenormalsButTheCallerKeepsThem) {
  const Tensor x = upload(Doubles{std::numeric_limits<float>::min()}, {1});
  kernels().scale(0.25F, x, x);
  EXPECT_EQ(download<std::uint32_t>(x)[0], 0U);
  const volatile float smallest = std::numeric_limits<float>::min();
  EXPECT_GT(smallest / 4, 0);
}

TEST_P(DeviceTest, ImpossiblePlansAreRefused) {
  EXPECT_THROW(kernels().make_rnn({Cell::lstm, 3, 0, 1, 1, 1}), InputError);
  EXPECT_THROW(kernels().make_rnn({Cell::lstm, 3, 1'000'000, 1, 1, 1}), InputError);
  EXPECT_THROW(
      kernels().make_rnn({Cell::lstm, 3, 8, 1, 1 << 30, 1 << 30, false, true})->make_pass(),
      DeviceError);
}

}  // namespace
}  // namespace cairnn::testing
