// Cases for the paths that only the CUDA back end has. They run on the simulator and on a GPU.

#include <cmath>
#include <numeric>
#include <thread>

#include "cairnn/backends/backends.h"
#include "cairnn/core/adam_update.h"
#include "cairnn/core/collective.h"
#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/error.h"
#include "cairnn/core/rnn_plan.h"
#include "device/device_suite.h"

namespace cairnn::testing {
namespace {

/// Unlike the suite's own tensors, it is aligned for vector loads.
Array aligned_copy(Device& device, const Tensor& tensor) {
  Array copy(device, tensor.shape);
  device.compute_stream().copy(copy.tensor().data, tensor.data, tensor.bytes());
  return copy;
}

Doubles widened(const std::vector<float>& values) { return {values.begin(), values.end()}; }

TEST_P(DeviceTest, VectorLoadsGiveWhatScalarOnesDo) {
  const std::uint32_t* batch_count = upload_struct(std::uint32_t{3});
  for (const Shape& shape : {Shape{5, 3, 24}, Shape{1, 1, 1031}}) {
    const Tensor loose = upload(random(shape.elements()), shape);
    const Array aligned = aligned_copy(device(), loose);
    for (const Tensor& x : {loose, aligned.tensor()}) {
      kernels().unary(Unary::sigmoid, x, x);
      kernels().binary(Binary::multiply, x, x, x);
      kernels().dropout({.rate = 0.3F, .key = 9, .batch_count = batch_count}, x, x);
    }
    EXPECT_TRUE(all_close(download(aligned.tensor()), widened(download(loose)), 1e-6));
  }
}

TEST_P(DeviceTest, LookUpsAndCopiesOfAlignedRowsAreExact) {
  constexpr std::int64_t kIds = 5, kWidth = 132, kCount = 40;
  const std::vector<std::int32_t> ids = random_ids(kCount, kIds);
  const Doubles values = random(kIds * kWidth);
  const Array table = aligned_copy(device(), upload(values, {kIds, kWidth}));
  const Array rows(device(), {kCount, kWidth}), sums(device(), {kIds, kWidth});
  const Array wider(device(), {kCount, kWidth + 4});
  kernels().embedding(table.tensor(), upload(ids, {kCount}), rows.tensor());
  kernels().embedding_backward(upload(ids, {kCount}), rows.tensor(), sums.tensor());
  kernels().copy_columns(rows.tensor(), 0, wider.tensor(), 4, kWidth - 1);

  Doubles expected_rows, expected_sums(values.size()), expected_wider(kCount * (kWidth + 4));
  for (std::int64_t i = 0; i < kCount * kWidth; ++i) {
    const std::int64_t row = i / kWidth, column = i % kWidth, at = ids[row] * kWidth + column;
    expected_rows.push_back(values[at]);
    expected_sums[at] += values[at];
    if (column < kWidth - 1) expected_wider[row * (kWidth + 4) + 4 + column] = values[at];
  }
  EXPECT_TRUE(all_close(download(rows.tensor()), expected_rows, 0));
  EXPECT_TRUE(all_close(download(sums.tensor()), expected_sums));
  EXPECT_TRUE(all_close(download(wider.tensor()), expected_wider, 0));
}

TEST_P(DeviceTest, CellsOnAlignedTensorsMatchTheReference) {
  align_tensors();
  for (const Cell cell : {Cell::lstm, Cell::gru_reset_before}) {
    expect_rnn_matches_reference({cell, 6, 12, 2, 3, 5, false, true});
    expect_rnn_matches_reference({cell, 67, 12, 1, 3, 5, true, true});
  }
  if (!reopen(Precision::bf16)) return;
  expect_rnn_matches_reference({Cell::lstm, 67, 12, 2, 3, 5, true, true}, kBf16RnnBound);
}

TEST_P(DeviceTest, AnAlignedUpdateGivesWhatAnUnalignedOneDoes) {
  const Shape shape{3 * 1024 + 3};
  std::vector<Tensor> loose;
  std::vector<Array> aligned;
  for (int i = 0; i < 5; ++i) {
    loose.push_back(upload(random(shape.elements()), shape));
    kernels().binary(Binary::multiply, loose[i], loose[i], loose[i]);
    aligned.push_back(aligned_copy(device(), loose[i]));
  }
  const auto update = [&](const auto& at) {
    kernels().adam_update({at(0), at(1), at(2), at(3), at(4),
                           upload_struct(StepTally{.loss_sum = 1, .loss_count = 4}),
                           upload_struct(StepState{.learning_rate = 0.1F}), 0.9F, 0.99F, 1e-8F,
                           0.1F, 1, 0.5F});
  };
  update([&](int i) { return loose[i]; });
  update([&](int i) { return aligned[i].tensor(); });
  for (int i = 0; i < 5; ++i) {
    EXPECT_TRUE(all_close(download(aligned[i].tensor()), widened(download(loose[i]))));
  }
}

TEST_P(DeviceTest, AGridStridesOverWhatItCannotCover) {
  constexpr std::int64_t kRows = 2048 * 8 + 5;
  std::vector<std::int32_t> targets(kRows, -1);
  targets.front() = targets.back() = 1;
  const Tensor dlogits = blank({kRows, 2});
  const Tensor totals = blank({2});
  kernels().softmax_loss(upload(Doubles(kRows * 2), {kRows, 2}), upload(targets, {kRows}), totals,
                         dlogits);
  EXPECT_TRUE(all_close(download(totals), {2 * std::log(2.0), 2}));
  EXPECT_TRUE(all_close(download(dlogits.view(kRows * 2 - 4, {4})), {0, 0, 0.5, -0.5}));
}

TEST_P(DeviceTest, ATableWithMoreRowsThanTheBatchGetsEachGradientOnce) {
  constexpr std::int64_t kIds = 400;
  constexpr std::int64_t kWidth = 131;
  constexpr std::int64_t kCount = 300;
  const std::vector<std::int32_t> ids = random_ids(kCount, kIds);
  const Doubles dy = random(kCount * kWidth);
  Doubles expected = random(kIds * kWidth);
  const Tensor dtable = upload(expected, {kIds, kWidth});
  kernels().embedding_backward(upload(ids, {kCount}), upload(dy, {kCount, kWidth}), dtable);
  for (std::int64_t i = 0; i < kCount * kWidth; ++i) {
    expected[ids[i / kWidth] * kWidth + i % kWidth] += dy[i];
  }
  EXPECT_TRUE(all_close(download(dtable), expected));
}

TEST_P(DeviceTest, ATallBiasGradientIsSummedInTwoPasses) {
  expect_linear_matches_reference(777, 3, 35);
}

TEST_P(DeviceTest, AVocabularyWiderThanTheGatesIsLookedUp) {
  for (const Cell cell : kAllCells) {
    expect_rnn_matches_reference({cell, 301, 5, 2, 4, 3, true, true});
  }
}

TEST_P(DeviceTest, ADeepStacksWeightsArePackedInSeveralLaunches) {
  expect_rnn_matches_reference({Cell::lstm, 3, 4, 7, 2, 2, false, true});
}

TEST_P(DeviceTest, ALayerTooWideToPersistMatchesTheReference) {
  expect_rnn_matches_reference({Cell::gru, 5, 131, 1, 2, 2, false, true});
}

TEST_P(DeviceTest, Tf32StaysNearTheReference) {
  ASSERT_TRUE(reopen(Precision::tf32));
  expect_linear_matches_reference(16, 24, 8, kTf32ProductBound);
  expect_rnn_matches_reference({Cell::lstm, 8, 16, 2, 3, 8, false, true}, kTf32RnnBound);
}

TEST_P(DeviceTest, UnderBf16APersistentKernelIsAsExactAsTf32) {
  if (!reopen(Precision::bf16)) GTEST_SKIP() << "this GPU has no bf16";
  expect_rnn_matches_reference({Cell::lstm, 8, 16, 2, 3, 8, false, true}, kBf16RnnBound);
  expect_rnn_matches_reference({Cell::lstm, 8, 256, 1, 2, 8, false, true}, kBf16RnnBound);
  // In so few steps, bf16 can stay within tf32's bound by chance.
  for (const auto& plan : all_plans({Cell::lstm, 8, 16, 2, 3, 8, false, true})) {
    const RnnChoice choice = plan->choice();
    EXPECT_EQ(choice.precision,
              choice.algorithm.starts_with("persistent") ? Precision::tf32 : Precision::bf16);
  }
}

// Among so many units, rounding would carry some over relu's kink, and change their gradients.
TEST_P(DeviceTest, ATrialDoesNotMistakeRelusKinkForWrongResults) {
  if (!reopen(Precision::bf16)) GTEST_SKIP() << "this GPU has no bf16";
  kernels().make_rnn({Cell::rnn_relu, 8, 64, 2, 8, 16, false, true});
  EXPECT_EQ(device().warnings(), std::vector<std::string>());
  all_plans({Cell::rnn_relu, 8, 64, 2, 8, 16, false, true});
}

// Neither the steps nor the rows' widths divide evenly.
TEST_P(DeviceTest, DropoutBetweenLayersMatchesTheReferenceInEveryAlgorithm) {
  const std::vector<DropoutMask> masks = {
      {0.3F, 11, 5}, {.rate = 0.5F, .key = 12, .first_stream = 5, .locked = true}};
  for (const Cell cell : {Cell::rnn, Cell::lstm, Cell::gru}) {
    expect_rnn_matches_reference({cell, 4, 13, 3, 7, 3, false, true, masks});
  }
  expect_rnn_matches_reference({Cell::lstm, 70, 16, 2, 4, 2, true, true, {masks[0]}});
  if (!reopen(Precision::bf16)) return;
  expect_rnn_matches_reference({Cell::lstm, 4, 13, 3, 7, 3, false, true, masks}, kBf16RnnBound);
}

TEST_P(DeviceTest, AWavefrontPassesItsTrialAndReplaysFromAGraph) {
  if (only_standard_is_allowed()) GTEST_SKIP() << "CAIRNN_RNN_ALGORITHM bars it";
  const RnnProblem problem =
      random_problem({Cell::gru, 4, 8, 3, 6, 2, false, true, {{0.3F, 1}, {0.3F, 2}}, "wavefront"});
  const auto plan = kernels().make_rnn(problem.spec);
  ASSERT_EQ(plan->choice().algorithm, "wavefront") << ::testing::PrintToString(device().warnings());
  const auto pass = plan->make_pass();
  const UploadedCall uploaded = upload_call(problem);
  plan->set_weights(upload(problem.spec, problem.weights));
  const auto graph = device().capture([&] {
    pass->forward(uploaded.call);
    uploaded.backward(*pass);
  });
  ASSERT_NE(graph, nullptr) << ::testing::PrintToString(device().warnings());
  graph->launch();
  expect_results(uploaded, problem, solve(problem), kStrictRnnBound);
}

// The simulated GPU runs two such blocks at once.
TEST_P(DeviceTest, ResidentBlocksOfSeveralWarpsTakeSequencesInTurn) {
  RnnSpec spec{Cell::lstm, 2, 35, 1, 3, 3, false, true};
  spec.ragged = spec.resets = true;
  expect_plans_solve(spec, {random_problem(spec)});
}

// At these widths a block has several warps, and the weights overflow the registers. 128 fills
// every tile, and 101 leaves some partly empty. A small chip may refuse the former.
TEST_P(DeviceTest, WideResidentLayersMatchTheReferenceFromAGraph) {
  if (only_standard_is_allowed()) GTEST_SKIP() << "CAIRNN_RNN_ALGORITHM bars it";
  const auto expect_match = [&](Cell cell, std::int64_t units, std::int64_t projection_size) {
    SCOPED_TRACE(::testing::Message() << describe(cell).name << " of " << units);
    RnnSpec spec{cell, 2, units, 1, 3, 2, false, true, {}, "resident"};
    spec.projection_size = projection_size;
    spec.resets = true;
    const std::size_t known = device().warnings().size();
    const auto plan = kernels().make_rnn(spec);
    const bool has_little_room = device().description().find("sm_75") != std::string::npos;
    const std::string warnings = ::testing::PrintToString(device().warnings());
    if (has_little_room && device().warnings().size() > known &&
        device().warnings().back().find("do not fit") != std::string::npos) {
      return;
    }
    ASSERT_EQ(plan->choice().algorithm, "resident") << warnings;
    RnnProblem problem = random_problem(spec);
    problem.resets = {0, 0, 0, 0, 0, 1};
    const auto pass = plan->make_pass();
    const UploadedCall uploaded = upload_call(problem);
    const std::vector<RnnWeights> weights = upload(spec, problem.weights);
    const auto graph = device().capture([&] {
      plan->set_weights(weights);
      pass->forward(uploaded.call);
      uploaded.backward(*pass);
    });
    ASSERT_NE(graph, nullptr) << ::testing::PrintToString(device().warnings());
    graph->launch();
    expect_results(uploaded, problem, solve(problem), kStrictRnnBound);
    release_tensors();
  };
  for (const Cell cell : kAllCells) expect_match(cell, describe(cell).gates == 1 ? 225 : 128, 0);
  expect_match(Cell::layer_norm_lstm, 101, 0);
  expect_match(Cell::gru_reset_before, 101, 0);
  expect_match(Cell::lstm, 101, 45);
}

TEST_P(DeviceTest, AGraphFollowsTheLengthsAndResetsOfEachBatch) {
  for (const auto& [algorithm, resets] : {std::pair("standard", false),
                                          {"standard", true},
                                          {"resident", false},
                                          {"resident", true}}) {
    SCOPED_TRACE(::testing::Message() << algorithm << (resets ? " with resets" : ""));
    const bool is_resident = algorithm == std::string_view("resident");
    if (is_resident && only_standard_is_allowed()) continue;
    const RnnSpec spec{Cell::lstm,
                       3,
                       6,
                       1,
                       5,
                       4,
                       false,
                       true,
                       {},
                       algorithm,
                       /*bidirectional=*/true,
                       0,
                       /*ragged=*/true,
                       resets};
    const RnnProblem problem = random_problem(spec);
    const auto plan = kernels().make_rnn(spec);
    ASSERT_EQ(plan->choice().algorithm == "resident", is_resident)
        << ::testing::PrintToString(device().warnings());
    const auto pass = plan->make_pass();
    const UploadedCall uploaded = upload_call(problem);
    const RnnCall& call = uploaded.call;
    device().compute_stream().zero(call.lengths.data, call.lengths.bytes());
    if (resets) device().compute_stream().zero(call.resets.data, call.resets.bytes());
    plan->set_weights(upload(spec, problem.weights));
    const auto graph = device().capture([&] {
      pass->forward(call);
      uploaded.backward(*pass);
    });
    ASSERT_NE(graph, nullptr) << ::testing::PrintToString(device().warnings());
    write(call.lengths, problem.lengths.data(), call.lengths.bytes());
    if (resets) write(call.resets, problem.resets.data(), call.resets.bytes());
    graph->launch();
    expect_results(uploaded, problem, solve(problem), kStrictRnnBound);
  }
}

TEST_P(DeviceTest, APlansFirstPassCanBeCaptured) {
  // The stepwise plan comes first, since no trial has then run a pass.
  for (const auto& [cell, algorithm] : {std::pair(Cell::gru_reset_before, "standard"),
                                        {Cell::gru, ""},
                                        {Cell::gru_reset_before, ""}}) {
    const RnnSpec spec{cell, 3, 4, 1, 20, 14, false, true, {}, algorithm};
    const auto plan = kernels().make_rnn(spec);
    const auto pass = plan->make_pass();
    const auto zeros = [&](const Shape& shape) { return upload(Doubles(shape.elements()), shape); };
    const RnnWeights weights{zeros({12, 3}), zeros({12, 4}), zeros({12}), zeros({12})};
    const RnnWeights gradients{zeros({12, 3}), zeros({12, 4}), zeros({12}), zeros({12})};
    const Tensor x = zeros({20, 14, 3});
    const Tensor y = blank({20, 14, 4});
    const Tensor h = upload(Doubles(56, 1), {1, 14, 4});
    const RnnCall call{x, y, {h}, {h}};
    const auto graph = device().capture([&] {
      plan->set_weights({&weights, 1});
      pass->forward(call);
      pass->backward(call, {.y = y, .weights = {&gradients, 1}});
    });
    ASSERT_NE(graph, nullptr);
    graph->launch();
    // With zero weights the update gate is a half and the candidate is zero.
    EXPECT_TRUE(all_close(download(y.view(56, {56})), Doubles(56, 0.25)));
  }
}

TEST_P(DeviceTest, UploadsThatGoRoundThePinnedRingAllArrive) {
  constexpr std::int64_t kPiece = 70'001;
  constexpr std::int64_t kPieces = 20;
  std::vector<std::int32_t> expected(2 * kPiece * kPieces);
  std::iota(expected.begin(), expected.end(), 0);
  const Array all(device(), {std::ssize(expected)}, DType::i32);
  auto* target = all.tensor().as<std::int32_t>();
  std::vector<std::int32_t> reused(kPiece);
  for (std::int64_t first = 0; first < kPiece * kPieces; first += kPiece) {
    std::copy_n(&expected[first], kPiece, reused.begin());
    device().compute_stream().upload(target + first, reused.data(), kPiece * 4);
  }
  device().compute_stream().upload(target + kPiece * kPieces, &expected[kPiece * kPieces],
                                   kPiece * kPieces * 4);
  EXPECT_TRUE(download<std::int32_t>(all.tensor()) == expected);
}

TEST_P(DeviceTest, ACaptureThatCannotBeWholeGivesNoGraphAndRunsNothing) {
  const Tensor value = upload(Doubles{3}, {1});
  const auto event = device().make_event();
  Stream& stream = device().compute_stream();
  const float host = 5;
  const std::vector<std::function<void()>> uncapturable = {
      [&] { stream.upload(value.data, &host, sizeof(host)); }, [&] { device().allocate(8); },
      [&] { stream.record(*event); }, [&] { stream.wait(*event); }, [&] { stream.synchronize(); }};
  EXPECT_FALSE(device().capture_has_failed());
  for (const auto& call : uncapturable) {
    const auto graph = device().capture([&] {
      kernels().scale(2, value, value);
      call();
    });
    EXPECT_EQ(graph, nullptr);
  }
  EXPECT_TRUE(device().capture_has_failed());
  ASSERT_EQ(device().warnings().size(), 1U);
  EXPECT_TRUE(device().warnings()[0].ends_with("an upload cannot be captured in a CUDA graph"));
  EXPECT_THROW(device().capture([] { throw InputError("the caller's own"); }), InputError);
  kernels().scale(10, value, value);
  EXPECT_TRUE(all_close(download(value), {30}, 0));
}

TEST_P(DeviceTest, AnyThreadMayWaitForAnEventDuringACapture) {
  const Tensor value = upload(Doubles{3}, {1});
  const auto event = device().make_event();
  device().compute_stream().record(*event);
  const auto graph = device().capture([&] {
    std::thread([&] { event->synchronize(); }).join();
    event->synchronize();
    kernels().scale(2, value, value);
  });
  ASSERT_NE(graph, nullptr);
  graph->launch();
  EXPECT_TRUE(all_close(download(value), {6}, 0));
}

TEST_P(DeviceTest, NcclWithOneRankLeavesTheValuesAsTheyAre) {
  const auto alone = join_replicas(60);
  const Tensor values = upload(Doubles{1, 2, 3}, {3});
  const Tensor gathered = blank({3});
  const auto collective = device().make_collective(*alone);
  kernels().scale(2, values, values);
  collective->start_all_reduce(values);
  collective->finish_all_reduces();
  collective->broadcast(values.data, values.bytes());
  collective->gather(values.data, gathered.data, std::vector{values.bytes()});
  EXPECT_TRUE(all_close(download(gathered), {2, 4, 6}, 0));
}

}  // namespace
}  // namespace cairnn::testing
