#include <algorithm>
#include <cmath>
#include <limits>

#include "cairnn/core/adam_update.h"
#include "device/device_suite.h"

namespace cairnn::testing {
namespace {

TEST_P(DeviceTest, AdamClipsDecaysAndAveragesAsItsContractSays) {
  constexpr std::int64_t kCount = 1237;
  constexpr double kRate = 0.01F;
  Doubles values = random(kCount), first(kCount), second(kCount), average = values;
  const AdamUpdate update{.values = upload(values, {kCount}),
                          .gradients = blank({kCount}),
                          .first_moment = upload(first, {kCount}),
                          .second_moment = upload(second, {kCount}),
                          .average = upload(average, {kCount}),
                          .tally = upload_struct(StepTally{}),
                          .state = upload_struct(StepState{.learning_rate = kRate}),
                          .weight_decay = 0.25F,
                          .max_norm = 5,
                          .average_decay = 0.28F};
  // Only the second step is clipped, and only the third reaches the limit of the average's decay.
  for (int step = 1; step <= 3; ++step) {
    const Doubles gradients = random(kCount, step == 2 ? 40 : 0.5);
    const StepTally tally{.loss_sum = 10, .loss_count = 4, .votes = {0, 0, 0, 0, 0, 2}};
    write(update.gradients, gradients);
    device().compute_stream().upload(update.tally, &tally, sizeof(tally));
    kernels().adam_update(update);

    double norm = 0;
    for (const double gradient : gradients) norm = std::hypot(norm, gradient / 4);
    const double decay = std::min(0.28, (1.0 + step) / (10 + step));
    for (std::int64_t i = 0; i < kCount; ++i) {
      const double g = gradients[i] / 4 * std::min(1.0, 5 / (norm + 1e-6));
      first[i] = 0.9 * first[i] + 0.1 * g;
      second[i] = 0.999 * second[i] + 0.001 * g * g;
      values[i] = values[i] * (1 - kRate * 0.25) -
                  kRate * first[i] / (1 - std::pow(0.9, step)) /
                      (std::sqrt(second[i] / (1 - std::pow(0.999, step))) + 1e-8);
      average[i] += (1 - decay) * (values[i] - average[i]);
    }
    // Each bound is 10 roundings or more of its largest value: 1, 0.04 and 1e-4. Adam uses no
    // approximate function, and a GPU's division and square root are exactly rounded.
    EXPECT_TRUE(all_close(download(update.values), values, 1e-6));
    EXPECT_TRUE(all_close(download(update.first_moment), first, 1e-7));
    EXPECT_TRUE(all_close(download(update.second_moment), second, 1e-8));
    EXPECT_TRUE(all_close(download(update.average), average, 1e-6));
    EXPECT_TRUE(all_close(download(update.gradients), Doubles(kCount), 0));

    const StepState state = download_struct(update.state);
    EXPECT_NEAR(state.gradient_norm, norm, kSumBound * norm);
    EXPECT_EQ(state.updates, step);
    EXPECT_EQ(state.loss_sum, 10 * step);
    EXPECT_EQ(state.loss_count, 4 * step);
    EXPECT_EQ(state.last.votes[5], 2);
    const StepTally after = download_struct(update.tally);
    EXPECT_EQ(after.loss_sum + after.loss_count + after.votes[5], 0);
  }
}

TEST_P(DeviceTest, SgdAndAdamWithOtherConstantsLeaveFrozenWeightsAsTheyAre) {
  // Enough for several threads or blocks, and the last grain is not whole.
  constexpr std::int64_t kGrain = AdamUpdate::kFrozenGrain, kGrains = 2101;
  constexpr std::int64_t kCount = kGrains * kGrain - 5;
  constexpr double kRate = 0.125, kBeta1 = 0.75, kBeta2 = 0.875, kEpsilon = 0.0625;
  for (const bool sgd : {false, true}) {
    SCOPED_TRACE(sgd ? "sgd" : "adam");
    if (sgd) align_tensors();
    std::vector<std::uint8_t> frozen;
    for (const std::int32_t draw : random_ids(kGrains, 3)) frozen.push_back(draw == 0 ? 2 : 0);
    frozen.front() = frozen.back() = sgd ? 0 : 1;
    Doubles values = random(kCount), first = random(kCount), average = random(kCount);
    Doubles second(kCount, 0.5);
    const AdamUpdate update{.values = upload(values, {kCount}),
                            .gradients = blank({kCount}),
                            .first_moment = upload(first, {kCount}),
                            .second_moment = sgd ? Tensor{} : upload(second, {kCount}),
                            .average = upload(average, {kCount}),
                            .tally = upload_struct(StepTally{}),
                            .state = upload_struct(StepState{.learning_rate = kRate}),
                            .beta1 = kBeta1,
                            .beta2 = kBeta2,
                            .epsilon = kEpsilon,
                            .weight_decay = 0.25F,
                            .average_decay = 0.125F,
                            .sgd = sgd,
                            .frozen = upload(frozen, {kGrains}, DType::u8)};
    for (int step = 1; step <= 2; ++step) {
      Doubles gradients = random(kCount, 2);
      for (std::int64_t i = 0; i < kCount; ++i) {
        if (frozen[i / kGrain] != 0) {
          gradients[i] = 0;
          continue;
        }
        const double g = gradients[i] / 2;
        first[i] = kBeta1 * first[i] + (sgd ? 1 : 1 - kBeta1) * g;
        second[i] = kBeta2 * second[i] + (1 - kBeta2) * g * g;
        const double adam = first[i] / (1 - std::pow(kBeta1, step)) /
                            (std::sqrt(second[i] / (1 - std::pow(kBeta2, step))) + kEpsilon);
        values[i] = values[i] * (1 - kRate * 0.25) - kRate * (sgd ? first[i] : adam);
        average[i] += 0.875 * (values[i] - average[i]);
      }
      const StepTally tally{.loss_sum = 1, .loss_count = 2};
      write(update.gradients, gradients);
      device().compute_stream().upload(update.tally, &tally, sizeof(tally));
      kernels().adam_update(update);
    }
    EXPECT_TRUE(all_close(download(update.values), values, 1e-6));
    EXPECT_TRUE(all_close(download(update.first_moment), first, 1e-6));
    EXPECT_TRUE(sgd || all_close(download(update.second_moment), second, 1e-6));
    EXPECT_TRUE(all_close(download(update.average), average, 1e-6));
    EXPECT_TRUE(all_close(download(update.gradients), Doubles(kCount), 0));
  }
}

TEST_P(DeviceTest, AdamSkipsAStepWhoseGradientOrLossIsNotFinite) {
  const Doubles values = random(37), zeros(37);
  const AdamUpdate update{.values = upload(values, {37}),
                          .gradients = blank({37}),
                          .first_moment = upload(zeros, {37}),
                          .second_moment = upload(zeros, {37}),
                          .tally = upload_struct(StepTally{}),
                          .state = upload_struct(StepState{.learning_rate = 0.5F})};
  const auto step = [&](double last_gradient, float loss) {
    Doubles gradients(37, 1);
    gradients.back() = last_gradient;
    const StepTally tally{.loss_sum = loss, .loss_count = 1};
    write(update.gradients, gradients);
    device().compute_stream().upload(update.tally, &tally, sizeof(tally));
    kernels().adam_update(update);
    EXPECT_TRUE(all_close(download(update.gradients), zeros, 0));
    return download_struct(update.state);
  };
  step(std::nan(""), 1);
  step(std::numeric_limits<double>::infinity(), 1);
  const StepState stuck = step(1, std::nanf(""));
  EXPECT_EQ(stuck.updates, 0);
  EXPECT_EQ(stuck.skipped_in_a_row, 3);
  EXPECT_EQ(stuck.loss_sum, 0);
  EXPECT_TRUE(all_close(download(update.values), values, 0));
  EXPECT_TRUE(all_close(download(update.second_moment), zeros, 0));

  const StepState moving = step(1, 1);
  EXPECT_EQ(moving.updates, 1);
  EXPECT_EQ(moving.skipped, 3);
  EXPECT_EQ(moving.skipped_in_a_row, 0);
  EXPECT_NEAR(download(update.values)[0], values[0] - 0.5, 1e-5);
}

}  // namespace
}  // namespace cairnn::testing
