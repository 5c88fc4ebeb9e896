// What users are told, and what still works, on a GPU that is absent, small, old or faulty.

#include <gmock/gmock.h>

#include <cstdlib>

#include "cairnn/backends/backends.h"
#include "cairnn/core/error.h"
#include "cairnn/core/rnn_plan.h"
#include "cuda/simulated.h"
#include "support/refusal.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr RnnSpec kSmallLstm{Cell::lstm, 5, 8, 1, 3, 2, false, true};

std::string refusal_with(sim::Fault fault) {
  sim::settings() = {.fault = fault};
  EXPECT_EQ(open_device("auto", {.threads = 1})->name(), "cpu");
  return input_refusal([] { open_device("cuda"); });
}

std::string tuning_after_planning(const sim::Settings& settings, const std::string& earlier = "") {
  const auto device = open_simulated(settings, {.tuning = earlier});
  device->kernels().make_rnn(kSmallLstm);
  return device->tuning();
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
                                               HasSubstr("--batch_size"))));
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

TEST(LimitedGpu, APersistentAlgorithmThatCannotRunOrBeCapturedGivesWayToTheStandardOne) {
  EXPECT_THAT(tuning_after_planning({}), EndsWith("=persistent_small"));
  EXPECT_THAT(tuning_after_planning({.fault = sim::Fault::no_persistent}), EndsWith("=standard"));
  EXPECT_THAT(tuning_after_planning({.fault = sim::Fault::no_persistent_capture}),
              EndsWith("=standard"));
}

TEST(LimitedGpu, ASoundPersistentAlgorithmPassesItsTrial) {
  const auto device = open_simulated({}, {.precision = Precision::bf16});
  device->kernels().make_rnn({Cell::gru, 301, 5, 2, 4, 3, true, true});
  device->kernels().make_rnn({Cell::rnn, 11, 18, 2, 1, 1, true, false});
  device->kernels().make_rnn({Cell::lstm, 8, 256, 1, 1, 8, false, true});
  EXPECT_THAT(device->tuning(),
              AllOf(HasSubstr("=persistent "), ::testing::Not(HasSubstr("=standard"))));
}

TEST(LimitedGpu, APersistentAlgorithmThatIsWrongGivesWayAndTheGpuIsNotRefused) {
  EXPECT_THAT(tuning_after_planning({.fault = sim::Fault::wrong_persistent}),
              EndsWith("=standard"));
  sim::settings() = {.fault = sim::Fault::wrong_persistent};
  EXPECT_EQ(open_device("cuda")->name(), "cuda:0");
}

TEST(LimitedGpu, AskingForTheStandardAlgorithmOutranksTheCheckpoint) {
  const std::string persistent = tuning_after_planning({});
  setenv("CAIRNN_RNN_ALGORITHM", "standard", 1);
  EXPECT_THAT(tuning_after_planning({}, persistent), EndsWith("=standard"));
  setenv("CAIRNN_RNN_ALGORITHM", "fast", 1);
  EXPECT_THAT(input_refusal([] { open_simulated(); }), HasSubstr("Use auto or standard"));
  unsetenv("CAIRNN_RNN_ALGORITHM");
}

TEST(LimitedGpu, AResumedRunKeepsItsAlgorithmIfThatStillWorks) {
  const std::string standard = tuning_after_planning({.fault = sim::Fault::no_persistent});
  const std::string persistent = tuning_after_planning({});
  EXPECT_EQ(tuning_after_planning({}, standard), standard);
  EXPECT_EQ(tuning_after_planning({.fault = sim::Fault::no_persistent}, persistent), standard);
  EXPECT_EQ(tuning_after_planning({}, "= not=one of ours"), persistent);
}

TEST(LimitedGpu, AWindowLongerThanCudnnTakesIsRefused) {
  RnnSpec spec = kSmallLstm;
  spec.steps = 65536;
  EXPECT_THAT(input_refusal([&] { open_simulated()->kernels().make_rnn(spec); }),
              HasSubstr("--num_unrollings"));
}

}  // namespace
}  // namespace cairnn::testing
