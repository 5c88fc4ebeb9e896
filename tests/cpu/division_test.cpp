// Each way in which threads can share a stack, whichever the cost model would choose.

#include "cairnn/cpu/device.h"
#include "cpu/plain_pairs.h"
#include "device/device_suite.h"
#include "rnn/layer.h"

namespace cairnn::testing {
namespace {

class Divided : public DeviceTest {
 protected:
  void expect_divisions_solve(const RnnSpec& spec, const std::vector<RnnProblem>& problems,
                              Precision precision = Precision::fp32) {
    const cpu::Gemm gemm(simd_, team_, precision);
    std::vector<std::unique_ptr<RnnPlan>> plans;
    for (const cpu::Division division : {cpu::Division{1, 1}, {3, 1}, {1, 3}, {2, 2}}) {
      if (division.shards > 1 && spec.cell == Cell::layer_norm_lstm) continue;
      plans.push_back(cpu::make_rnn_plan(gemm, spec, division));
    }
    expect_plans_solve(plans, spec, problems,
                       precision == Precision::fp32 ? kStrictRnnBound : kBf16RnnBound);
  }

  cpu::Simd simd_ = cpu::best_simd();
  cpu::Team team_{4};
};

// Three shards of 53 units have 16, 16 and 21.
constexpr std::int64_t kUnevenUnits = 53;

TEST_P(Divided, PlainStacksMatchTheReference) {
  for (const Cell cell : kAllCells) {
    for (const bool training : {false, true}) {
      const RnnSpec spec{cell, 9, kUnevenUnits, 2, 3, 5, /*one_hot=*/training, training};
      expect_divisions_solve(spec, {random_problem(spec), random_problem(spec)});
    }
  }
}

TEST_P(Divided, EveryOptionHoldsAlsoWithFewerStreamsThanGroups) {
  for (const Cell cell : kAllCells) {
    for (const bool training : {false, true}) {
      RnnSpec spec{cell, 19, kUnevenUnits, 2, 3, 5, false, training};
      spec.bidirectional = spec.ragged = spec.resets = true;
      if (describe(cell).has_cell_state) spec.projection_size = 35;
      RnnSpec few = spec;
      few.streams = 1;
      expect_divisions_solve(spec, {random_problem(spec), random_problem(few)});
    }
  }
}

TEST_P(Divided, GradientsAddUpAcrossChunks) {
  for (const bool ragged : {false, true}) {
    // With two steps of 800 streams, each chunk is a single step.
    RnnSpec spec{Cell::rnn, 17, 33, 1, ragged ? 280 : 2, ragged ? 6 : 800, false, true};
    spec.ragged = ragged;
    expect_divisions_solve(spec, {random_problem(spec)});
  }
}

TEST_P(Divided, PairsOfBf16SpanTheGatesOfAnOddShard) {
  simd_.multiply_pairs = multiply_pairs_plainly;
  const RnnSpec spec{Cell::gru, 9, kUnevenUnits, 2, 2, 3, false, true};
  expect_divisions_solve(spec, {random_problem(spec)}, Precision::bf16);
}

TEST_P(Divided, SlicesOfAWideGradientShareTheirPackedInputs) {
  simd_.multiply_pairs = multiply_pairs_plainly;
  const RnnSpec spec{Cell::lstm, 70, 101, 1, 2, 3, false, true};
  expect_divisions_solve(spec, {random_problem(spec)});
  expect_divisions_solve(spec, {random_problem(spec)}, Precision::bf16);
}

INSTANTIATE_TEST_SUITE_P(On, Divided,
                         ::testing::Values(DeviceCase{
                             "cpu", [](Precision /*unused*/) { return make_cpu_device({1}); }}),
                         [](const auto& each) { return each.param.name; });

TEST(Division, FewRowsAreSharedByUnitsAndManyByStreams) {
  const auto choice = [](Cell cell, std::int64_t hidden, std::int64_t streams, std::int64_t steps) {
    const RnnSpec spec{cell, 65, hidden, 2, steps, streams, true, true};
    const cpu::Division division = cpu::choose_division(cpu::best_simd(), spec, 2);
    return std::pair(division.groups, division.shards);
  };
  EXPECT_EQ(choice(Cell::lstm, 128, 20, 10), std::pair(1, 2));
  EXPECT_EQ(choice(Cell::lstm, 1024, 16, 100), std::pair(1, 2));
  EXPECT_EQ(choice(Cell::lstm, 128, 200, 100), std::pair(2, 1));
  EXPECT_EQ(choice(Cell::layer_norm_lstm, 1024, 16, 100), std::pair(2, 1));
}

}  // namespace
}  // namespace cairnn::testing
