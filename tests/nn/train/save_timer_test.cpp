#include "train/state/save_timer.h"

#include <gmock/gmock.h>

namespace cairnn::train {
namespace {

using ::testing::HasSubstr;

SaveTimer::Clock::time_point at_second(double seconds) {
  return SaveTimer::Clock::time_point(std::chrono::microseconds(std::llround(seconds * 1e6)));
}

TEST(SaveTimer, WithoutAnOverheadKeepsToTheInterval) {
  SaveTimer timer({.save_interval = 10});
  EXPECT_FALSE(timer.measure({.durable_ms = 1}));
  EXPECT_FALSE(timer.is_due(at_second(9.9)));
  EXPECT_TRUE(timer.is_due(at_second(10)));
  EXPECT_FALSE(SaveTimer({.save_interval = 0}).is_due(at_second(1e6)));
}

TEST(SaveTimer, MeasuresOneSaveAndThenLeavesTrainingItsShare) {
  SaveTimer timer({.save_interval = 0, .save_overhead = 5});
  EXPECT_TRUE(timer.is_due(at_second(0)));
  timer.note_save(at_second(0));
  EXPECT_FALSE(timer.is_due(at_second(599)));
  EXPECT_TRUE(timer.is_due(at_second(600))) << "a failed save is tried again";
  // 2 s of saving are 5% of 40 s of training.
  EXPECT_THAT(
      timer.measure({.stall_ms = 300, .durable_ms = 2000}).value(),
      ::testing::AllOf(HasSubstr("every 42 s"), HasSubstr("300.0 ms"), HasSubstr("1700.0 ms")));
  EXPECT_FALSE(timer.is_due(at_second(41.9)));
  EXPECT_TRUE(timer.is_due(at_second(42.1)));
}

TEST(SaveTimer, FollowsADiskThatSlowsAndSaysOnlyLargeChanges) {
  SaveTimer timer({.save_overhead = 1});
  timer.note_save(at_second(0));
  EXPECT_TRUE(timer.measure({.durable_ms = 1000}));
  EXPECT_FALSE(timer.measure({.durable_ms = 2000}));
  int said = 0;
  for (int save = 0; save < 20; ++save) said += timer.measure({.durable_ms = 10'000}) ? 1 : 0;
  EXPECT_EQ(said, 2);
  EXPECT_FALSE(timer.is_due(at_second(1009)));
  EXPECT_TRUE(timer.is_due(at_second(1011)));
}

}  // namespace
}  // namespace cairnn::train
