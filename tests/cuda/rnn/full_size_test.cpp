// The resident kernels at sizes that would take the simulator too long. They run only on a GPU.

#include <gmock/gmock.h>

#include "cairnn/core/rnn_plan.h"
#include "device/device_suite.h"

namespace cairnn::testing {
namespace {

// An H100 runs 1,056 blocks of one warp at once, so each takes two or three sequences.
TEST_P(DeviceTest, ResidentBlocksTakeMoreSequencesThanAGpuRunsAtOnce) {
  if (only_standard_is_allowed()) GTEST_SKIP() << "CAIRNN_RNN_ALGORITHM bars it";
  for (const Cell cell : {Cell::lstm, Cell::gru_reset_before, Cell::layer_norm_lstm}) {
    RnnSpec spec{cell, 2, 8, 1, 2, 2503, false, true, {}, "resident"};
    spec.ragged = spec.resets = true;
    const std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
    ASSERT_EQ(plan->choice().algorithm, "resident")
        << ::testing::PrintToString(device().warnings());
    expect_plans_solve({&plan, 1}, spec, {random_problem(spec)}, kStrictRnnBound);
  }
}

TEST_P(DeviceTest, TheWidestResidentLayersOfThisGpuMatchTheReference) {
  if (only_standard_is_allowed()) GTEST_SKIP() << "CAIRNN_RNN_ALGORITHM bars it";
  struct Widths {
    Cell cell;
    std::int64_t on_h100, on_t4;  ///< the most and the least in docs/gpu.md
  };
  const bool is_h100 = device().description().find("sm_90") != std::string::npos;
  for (const auto& [cell, on_h100, on_t4] : {Widths{Cell::rnn, 256, 240},
                                             {Cell::gru, 170, 128},
                                             {Cell::gru_reset_before, 170, 128},
                                             {Cell::lstm, 132, 120},
                                             {Cell::layer_norm_lstm, 128, 112}}) {
    RnnSpec spec{cell, 2, on_h100, 1, 3, 3, false, true, {}, "resident"};
    spec.resets = true;
    std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
    while (plan->choice().algorithm != "resident") {
      const std::vector<std::string> warnings = device().warnings();
      ASSERT_FALSE(warnings.empty());
      ASSERT_THAT(warnings.back(), ::testing::HasSubstr("do not fit"));
      ASSERT_GT(spec.hidden_size--, is_h100 ? on_h100 : on_t4) << warnings.back();
      plan = kernels().make_rnn(spec);
    }
    expect_plans_solve({&plan, 1}, spec, {random_problem(spec)}, kStrictRnnBound);
  }
}

}  // namespace
}  // namespace cairnn::testing
