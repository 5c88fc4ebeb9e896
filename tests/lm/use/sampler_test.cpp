#include "use/chooser.h"

#include <gmock/gmock.h>

#include <cmath>

#include "cairnn/core/error.h"

namespace cairnn::lm {
namespace {

using ::testing::ElementsAre;

/// How often each id is chosen over 1,000 evenly spread draws, if their probabilities are
/// 0.1, 0.4, 0.2 and 0.3.
std::vector<int> draw_counts(const SamplingOptions& options) {
  const std::vector<float> logits = {std::log(1.F), std::log(4.F), std::log(2.F), std::log(3.F)};
  std::vector<int> counts(logits.size());
  for (int i = 0; i < 1000; ++i) ++counts[choose_id(logits, options, (i + 0.5) / 1000)];
  return counts;
}

TEST(Chooser, DrawsInProportionToTheSoftmax) {
  EXPECT_THAT(draw_counts({}), ElementsAre(100, 400, 200, 300));
}

TEST(Chooser, HalfTheTemperatureSquaresTheOdds) {
  EXPECT_THAT(draw_counts({.temperature = 0.5}), ElementsAre(33, 534, 133, 300));
}

TEST(Chooser, ZeroOrTinyTemperatureTakesTheLikeliest) {
  EXPECT_THAT(draw_counts({.temperature = 0}), ElementsAre(0, 1000, 0, 0));
  EXPECT_THAT(draw_counts({.temperature = 1e-300}), ElementsAre(0, 1000, 0, 0));
}

TEST(Chooser, TopKKeepsTheKLikeliest) {
  EXPECT_THAT(draw_counts({.top_k = 2}), ElementsAre(0, 571, 0, 429));
  EXPECT_THAT(draw_counts({.top_k = 99}), ElementsAre(100, 400, 200, 300));
}

TEST(Chooser, TopPKeepsTheFewestThatReachIt) {
  EXPECT_THAT(draw_counts({.top_p = 0.75}), ElementsAre(0, 444, 222, 334));
  EXPECT_THAT(draw_counts({.top_p = 0.01}), ElementsAre(0, 1000, 0, 0));
}

TEST(Chooser, RefusesLogitsThatAreNotFinite) {
  const std::vector<float> logits = {0, NAN};
  EXPECT_THROW(choose_id(logits, {}, 0.5), Error);
}

}  // namespace
}  // namespace cairnn::lm
