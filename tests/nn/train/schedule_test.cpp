#include "train/step/schedule.h"

#include <gtest/gtest.h>

#include "cairnn/core/error.h"

namespace cairnn::train {
namespace {

TEST(Schedule, EpochDecaysOnceForEachWholeEpoch) {
  const OptimizerOptions options{.schedule = Schedule::epoch, .decay_rate = 0.5};
  EXPECT_EQ(schedule_factor(options, 0, 0.99, 10), 1);
  EXPECT_EQ(schedule_factor(options, 0, 1, 10), 0.5);
  EXPECT_EQ(schedule_factor(options, 0, 3.5, 10), 0.125);
}

TEST(Schedule, CosineFollowsTheFractionOfEpochsDone) {
  const OptimizerOptions options{.schedule = Schedule::cosine};
  EXPECT_EQ(schedule_factor(options, 0, 0, 3), 1);
  EXPECT_NEAR(schedule_factor(options, 0, 1, 3), 0.75, 1e-12);
  EXPECT_NEAR(schedule_factor(options, 0, 3, 3), 0, 1e-12);
}

TEST(Schedule, WarmUpRisesWithTheStepsAndNeverWastesOne) {
  const OptimizerOptions options{.warmup_steps = 4};
  EXPECT_EQ(schedule_factor(options, 0, 0, 1), 0.25);
  EXPECT_EQ(schedule_factor(options, 3, 0, 1), 1);
  EXPECT_EQ(schedule_factor(options, 9, 0, 1), 1);
}

}  // namespace
}  // namespace cairnn::train
