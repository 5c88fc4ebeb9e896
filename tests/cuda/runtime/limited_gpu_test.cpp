// What users are told, and what still works, on a GPU that is absent, small, old or faulty.

#include <gmock/gmock.h>

#include <cmath>

#include "cairnn/backends/backends.h"
#include "cairnn/core/error.h"
#include "cairnn/core/linear_loss.h"
#include "cairnn/core/rnn_plan.h"
#include "cuda/simulated.h"
#include "support/refusal.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::string refusal_with(sim::Fault fault) {
  sim::settings() = {.fault = fault};
  EXPECT_EQ(open_device("auto", {.threads = 1})->name(), "cpu");
  return input_refusal([] { open_device("cuda"); });
}

TEST(LimitedGpu, NoDriverAnOldDriverAndNoGpuAreToldApart) {
  EXPECT_THAT(refusal_with(sim::Fault::no_driver), HasSubstr("no NVIDIA driver is loaded"));
  EXPECT_THAT(refusal_with(sim::Fault::old_driver),
              AllOf(HasSubstr("supports CUDA 11.4"), HasSubstr("Update the driver")));
  EXPECT_THAT(refusal_with(sim::Fault::no_gpu), HasSubstr("CUDA_VISIBLE_DEVICES"));
}

TEST(LimitedGpu, TooLittleMemoryNamesTheSizesAndTheFlagsToLower) {
  const auto device = open_simulated({.memory_mib = 64});
  EXPECT_THAT([&] { device->allocate(100 << 20); },
              ThrowsMessage<DeviceError>(AllOf(HasSubstr("allocating 100 MiB on cuda:0"),
                                               HasSubstr("60 MiB of 64 MiB are free"),
                                               HasSubstr("`batch_size`"))));
}

TEST(LimitedGpu, TheLossOfALinearLayerNeedsNoRoomForAllItsLogits) {
  constexpr std::int64_t kRows = 256, kClasses = 1024;
  // cuBLAS's work space takes 4 MiB of it.
  const auto device = open_simulated({.memory_mib = 5});
  const Array x(*device, {kRows, 1}), weight(*device, {kClasses, 1}), totals(*device, {2});
  const Array targets(*device, {kRows}, DType::i32), dweight(*device, {kClasses, 1});
  LinearLoss problem{.x = x.tensor(),
                     .weight = weight.tensor(),
                     .targets = targets.tensor(),
                     .totals = totals.tensor(),
                     .dweight = dweight.tensor()};
  ASSERT_THROW(device->kernels().linear_softmax_loss(problem), DeviceError);
  problem.most_logits = kRows * kClasses / 4;
  device->kernels().linear_softmax_loss(problem);
  float loss = 0;
  device->compute_stream().download(&loss, totals.tensor().data, sizeof loss);
  device->compute_stream().synchronize();
  EXPECT_NEAR(loss, kRows * std::log(kClasses), 0.01);
}

TEST(LimitedGpu, LossesOfGrowingBlocksShareTheRoomForTheMostLogits) {
  constexpr std::int64_t kClasses = 2048, kMostRows = 80;
  // 1 MiB is free. The blocks take 384 KiB and then 640 KiB, so they cannot both be kept.
  const auto device = open_simulated({.memory_mib = 5});
  const Array weight(*device, {kClasses, 1}), totals(*device, {2});
  for (const std::int64_t rows : {kMostRows + 1, kMostRows}) {
    const Array x(*device, {rows, 1}), targets(*device, {rows}, DType::i32);
    device->kernels().linear_softmax_loss({.x = x.tensor(),
                                           .weight = weight.tensor(),
                                           .targets = targets.tensor(),
                                           .totals = totals.tensor(),
                                           .most_logits = kMostRows * kClasses});
    float loss = 0;
    device->compute_stream().download(&loss, totals.tensor().data, sizeof loss);
    device->compute_stream().synchronize();
    EXPECT_NEAR(loss, rows * std::log(kClasses), 0.01);
  }
}

TEST(LimitedGpu, AnOldChipIsRefusedWhatItCannotDo) {
  EXPECT_THAT(
      input_refusal([] { open_simulated({.capability = 75}, {.precision = Precision::bf16}); }),
      HasSubstr("bf16 needs a GPU of compute capability 8.0"));
  EXPECT_THAT([] { open_simulated({.capability = 70}); },
              ThrowsMessage<DeviceError>(HasSubstr("7.5 or more, and Simulated GPU has 7.0")));
}

TEST(LimitedGpu, ASoundGpuPassesTheCheckAtStartUpAndAFaultyOneIsRefused) {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
    sim::settings() = {};
    EXPECT_EQ(open_device("cuda:3", {.precision = precision})->name(), "cuda:3");
    sim::settings().fault = sim::Fault::wrong_products;
    EXPECT_THAT([&] { open_device("auto", {.precision = precision}); },
                ThrowsMessage<DeviceError>(HasSubstr("computes wrong results")));
  }
}

TEST(LimitedGpu, AWindowLongerThanCudnnTakesIsRefused) {
  const RnnSpec spec{Cell::lstm, 5, 8, 1, 65536, 2, false, true};
  EXPECT_THAT(input_refusal([&] { open_simulated()->kernels().make_rnn(spec); }),
              HasSubstr("`num_unrollings`"));
}

}  // namespace
}  // namespace cairnn::testing
