// Which algorithm a layer gets, and that the simulated cuDNN really runs that one.

#include <gmock/gmock.h>
#include <gtest/gtest-spi.h>

#include "cairnn/backends/backends.h"
#include "cairnn/core/precision.h"
#include "cuda/simulated.h"
#include "device/device_suite.h"
#include "support/environment.h"
#include "support/files.h"
#include "support/refusal.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

const RnnSpec kSmallLstm{Cell::lstm, 5, 8, 1, 3, 2, false, true};
const RnnSpec kSmallGruResetBefore{Cell::gru_reset_before, 5, 8, 1, 3, 2, false, true};
const RnnSpec kWideGru{Cell::gru, 8, 448, 1, 3, 1, false, false};

std::string tuning_after_planning(const sim::Settings& settings, const DeviceOptions& options = {},
                                  const RnnSpec& spec = kSmallLstm) {
  const auto device = open_simulated(settings, options);
  device->kernels().make_rnn(spec);
  return device->tuning();
}

std::vector<std::string> warnings_after_planning(const sim::Settings& settings,
                                                 const DeviceOptions& options = {},
                                                 const RnnSpec& spec = kSmallLstm) {
  const auto device = open_simulated(settings, options);
  device->kernels().make_rnn(spec);
  device->kernels().make_rnn(spec);
  return device->warnings();
}

/// A deep stack with dropout, whose masks live as long as it does.
struct DroppedStack {
  explicit DroppedStack(const sim::Settings& settings, const DeviceOptions& options = {})
      : device(open_simulated(settings, options)), batch_count(*device, {1}, DType::i32) {
    const DropoutMask mask{.rate = 0.2F, .batch_count = batch_count.tensor().as<std::uint32_t>()};
    spec.dropout = {mask, mask};
  }

  std::string tuning_after_planning() {
    device->kernels().make_rnn(spec);
    return device->tuning();
  }

  std::unique_ptr<Device> device;
  Array batch_count;
  RnnSpec spec{Cell::rnn, 8, 8, 3, 32, 1, false, true};
};

TEST(Planner, TheFastestAlgorithmWins) {
  EXPECT_THAT(tuning_after_planning({}), EndsWith("=persistent_small"));
  EXPECT_THAT(tuning_after_planning({.fault = sim::Fault::slow_persistent}), EndsWith("=standard"));
  EXPECT_THAT(tuning_after_planning({}, {}, {Cell::gru, 8, 200, 1, 3, 1, false, false}),
              EndsWith("=persistent"));
  EXPECT_THAT(tuning_after_planning({}, {}, kWideGru), EndsWith("=standard"));
}

TEST(Planner, AWavefrontWinsWhereLayersWouldElseTakeTurns) {
  EXPECT_THAT(DroppedStack({}).tuning_after_planning(), EndsWith("=persistent_small"));
  EXPECT_THAT(DroppedStack({.fault = sim::Fault::slow_persistent}).tuning_after_planning(),
              HasSubstr(",dropout,input8,1x32,train,fp32=wavefront:"));
}

TEST(Planner, TheResidentKernelsWinOnlyWhereTheyAreFastest) {
  const RnnSpec normalized{Cell::layer_norm_lstm, 5, 8, 1, 3, 2, false, true};
  RnnSpec with_resets = kSmallLstm;
  with_resets.resets = true;
  EXPECT_EQ(tuning_after_planning({}, {}, with_resets),
            "lstm,1x8,resets,input5,2x3,train,fp32=resident");
  EXPECT_THAT(tuning_after_planning({}, {}, normalized), EndsWith("=resident"));
  EXPECT_THAT(tuning_after_planning({.fault = sim::Fault::slow_resident}, {}, normalized),
              EndsWith("=stepwise"));
  EXPECT_THAT(DroppedStack({.fault = sim::Fault::slow_cudnn}).tuning_after_planning(),
              EndsWith("=resident"));
  EXPECT_THAT(tuning_after_planning({.fault = sim::Fault::slow_cudnn}, {}, kWideGru),
              EndsWith("=standard"));
}

TEST(Planner, ATieGoesToCudnnWhereItAppliesAndElseToTheResidentKernels) {
  const sim::Settings tied{.fault = sim::Fault::stopped_clock};
  EXPECT_THAT(tuning_after_planning(tied), EndsWith("=standard"));
  EXPECT_THAT(tuning_after_planning(tied, {}, kSmallGruResetBefore), EndsWith("=resident"));
}

TEST(Planner, ResidentKernelsThatCannotRunGiveWayToTheStepwiseOnes) {
  EXPECT_THAT(tuning_after_planning({.fault = sim::Fault::no_resident}, {}, kSmallGruResetBefore),
              EndsWith("=stepwise"));
}

TEST(Planner, WithNoRoomForAWholeTrialTheResidentKernelsMustPassABriefOne) {
  const RnnSpec tall{Cell::gru_reset_before, 512, 4, 1, 32, 32, false, false};
  // A whole trial would find them slow, but its input alone takes 2 MiB, and 1 is free.
  EXPECT_THAT(
      tuning_after_planning({.fault = sim::Fault::slow_resident, .memory_mib = 5}, {}, tall),
      EndsWith("=resident"));
  EXPECT_THAT(
      warnings_after_planning({.fault = sim::Fault::no_resident, .memory_mib = 5}, {}, tall),
      Contains(HasSubstr("get the stepwise algorithm")));
}

TEST(Planner, WithNoRoomForAnyTrialThePlanIsTheStepwiseOne) {
  const RnnSpec spec{Cell::gru_reset_before, 1 << 15, 4, 1, 4, 4, false, false};
  EXPECT_THAT(warnings_after_planning({.memory_mib = 5}, {}, spec),
              Contains(AllOf(HasSubstr("get the stepwise algorithm"), HasSubstr("out of memory"))));
}

TEST(Planner, ARecordIsKeptWhetherOrNotTheResidentKernelsAreFaster) {
  for (const std::string method : {"standard", "persistent_small", "stepwise", "resident"}) {
    const std::string record = "lstm,1x8,input5,2x3,train,fp32=" + method;
    for (const sim::Fault fault : {sim::Fault::slow_cudnn, sim::Fault::slow_resident}) {
      EXPECT_EQ(tuning_after_planning({.fault = fault}, {.tuning = record}), record);
    }
  }
}

TEST(Planner, ARecordOfResidentKernelsThatThisChipHasNoRoomForIsWarnedOf) {
  const RnnSpec spec{Cell::layer_norm_lstm, 1, 128, 1, 1, 1, false, false};
  const std::string shape = "layer_norm_lstm,1x128,input1,1x1,infer,fp32";
  const auto device = open_simulated({.capability = 75}, {.tuning = shape + "=resident"});
  device->kernels().make_rnn(spec);
  EXPECT_EQ(device->tuning(), shape + "=stepwise");
  EXPECT_THAT(device->warnings(),
              ElementsAre(AllOf(HasSubstr("in place of resident"), HasSubstr("do not fit"))));
}

TEST(Planner, AnAlgorithmThatFailsItsTrialGivesWayToTheStandardOne) {
  for (const sim::Fault fault : {sim::Fault::no_persistent, sim::Fault::no_persistent_capture,
                                 sim::Fault::wrong_persistent, sim::Fault::unsteady_persistent}) {
    EXPECT_THAT(tuning_after_planning({.fault = fault}), EndsWith("=standard"))
        << static_cast<int>(fault);
    EXPECT_THAT(tuning_after_planning({.fault = fault}, {.tuning = tuning_after_planning({})}),
                EndsWith("=standard"));
    sim::settings() = {.fault = fault};
    EXPECT_EQ(open_device("cuda")->name(), "cuda:0");
  }
}

TEST(Planner, ARecordedChoiceThatCannotBeKeptIsWarnedOfOnceWithItsCause) {
  const DeviceOptions resumed{.tuning = tuning_after_planning({})};
  EXPECT_THAT(warnings_after_planning({}, resumed), IsEmpty());
  for (const auto& [fault, cause] :
       {std::pair(sim::Fault::no_persistent, "NOT_SUPPORTED"),
        std::pair(sim::Fault::no_persistent_capture, "cannot be captured"),
        std::pair(sim::Fault::wrong_persistent, "wrong results"),
        std::pair(sim::Fault::unsteady_persistent, "did not repeat its bits")}) {
    EXPECT_THAT(warnings_after_planning({.fault = fault}, resumed),
                ElementsAre(AllOf(HasSubstr("in place of persistent_small"), HasSubstr(cause))));
    EXPECT_THAT(warnings_after_planning({.fault = fault}), IsEmpty()) << "nobody asked for it";
  }
}

TEST(Planner, AWrongStandardAlgorithmLosesThoughItIsFastest) {
  const DeviceOptions bf16{.precision = Precision::bf16};
  EXPECT_THAT(tuning_after_planning({}, bf16, kWideGru), EndsWith("=standard"));
  EXPECT_THAT(tuning_after_planning({.fault = sim::Fault::wrong_bf16}, bf16, kWideGru),
              EndsWith("=persistent:tf32"));
}

TEST(Planner, WhereNothingCanBeCapturedTheFastestStillWins) {
  EXPECT_EQ(tuning_after_planning({.fault = sim::Fault::no_capture}), tuning_after_planning({}));
}

TEST(Planner, AnAlgorithmThatLosesItsTrialIsNoFailedCapture) {
  const auto device = open_simulated({.fault = sim::Fault::no_persistent_capture});
  device->kernels().make_rnn(kSmallLstm);
  EXPECT_FALSE(device->capture_has_failed());
}

TEST(Planner, WithNoRoomForATrialThePlanIsTheStandardOne) {
  const RnnSpec tall{Cell::rnn, 8, 64, 1, 1, 2048, false, false};
  EXPECT_THAT(tuning_after_planning({}, {}, tall), EndsWith("=persistent_small"));
  EXPECT_THAT(tuning_after_planning({.memory_mib = 6}, {}, tall), EndsWith("=standard"));
  EXPECT_THAT(warnings_after_planning({.memory_mib = 6}, {}, tall),
              ElementsAre(AllOf(HasSubstr("none passed a trial"), HasSubstr("out of memory"))));
}

TEST(Planner, APlanReportsWhatCudnnReallyRuns) {
  const auto expect = [](Precision precision, const RnnSpec& spec, const std::string& expected) {
    const TempDir folder;
    const auto device = open_simulated({.trace = folder / "trace"}, {.precision = precision});
    const auto plan = device->kernels().make_rnn(spec);
    const auto pass = plan->make_pass();
    const RnnChoice choice = plan->choice();
    EXPECT_EQ(choice.algorithm + " " + std::string(name_of(choice.precision)), expected);

    device->compute_stream().synchronize();
    std::filesystem::remove(folder / "trace");
    const Shape state{1, spec.streams, spec.hidden_size};
    const Array x(*device, {spec.steps, spec.streams, spec.input_size}), h(*device, state),
        c(*device, state);
    const Array y(*device, x.tensor().shape.with_back(spec.hidden_size));
    const RnnState carried{h.tensor(), describe(spec.cell).has_cell_state ? c.tensor() : Tensor{}};
    pass->forward({x.tensor(), y.tensor(), carried, carried});
    device->compute_stream().synchronize();
    EXPECT_THAT(read_file(folder / "trace"), HasSubstr("cudnn " + expected + " 1\n"));
  };
  expect(Precision::fp32, kSmallLstm, "persistent_small fp32");
  expect(Precision::tf32, kSmallLstm, "persistent_small tf32");
  expect(Precision::bf16, kSmallLstm, "persistent_small tf32");
  expect(Precision::bf16, kWideGru, "standard bf16");
  sim::settings() = {};
}

TEST(Planner, ARecordedChoiceIsKeptThoughAnotherIsFaster) {
  const sim::Settings slow{.fault = sim::Fault::slow_persistent};
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const std::string standard = tuning_after_planning(slow, {.precision = precision});
    const std::string persistent = tuning_after_planning({}, {.precision = precision});
    EXPECT_NE(standard, persistent);
    EXPECT_EQ(tuning_after_planning({}, {.precision = precision, .tuning = standard}), standard);
    EXPECT_EQ(tuning_after_planning(slow, {.precision = precision, .tuning = persistent}),
              persistent);
  }
  for (const char* chunks : {"4", "8"}) {
    const std::string record =
        std::string("rnn,3x8,dropout,input8,1x32,train,fp32=wavefront:") + chunks;
    EXPECT_EQ(DroppedStack({}, {.tuning = record}).tuning_after_planning(), record);
  }
  EXPECT_EQ(tuning_after_planning({}, {.tuning = "= not=one of ours"}), tuning_after_planning({}));
}

TEST(Planner, ARecordOfAPersistentAlgorithmInBf16MeansTheStandardOneThatRan) {
  const std::string shape = "lstm,1x8,input5,2x3,train,bf16";
  EXPECT_EQ(tuning_after_planning({}, {.precision = Precision::bf16}),
            shape + "=persistent_small:tf32");
  EXPECT_EQ(tuning_after_planning(
                {}, {.precision = Precision::bf16, .tuning = shape + "=persistent_small"}),
            shape + "=standard");
}

TEST(Planner, TheUsersWishOutranksTheTimingAndTheRecord) {
  const std::string recorded = tuning_after_planning({});
  const auto with_wish = [&](const char* algorithm) {
    const ScopedVariables scope(Variables{{"CAIRNN_RNN_ALGORITHM", algorithm}});
    return tuning_after_planning({}, {.tuning = recorded});
  };
  EXPECT_THAT(with_wish("standard"), EndsWith("=standard"));
  EXPECT_THAT(with_wish("persistent"), EndsWith("=persistent"));
  EXPECT_THAT(with_wish("stepwise"), EndsWith("=stepwise"));
  EXPECT_THAT(with_wish("resident"), EndsWith("=resident"));
  EXPECT_THAT(with_wish("wavefront"), EndsWith("=standard")) << "one layer has no wavefront";
  EXPECT_THAT(input_refusal([&] { with_wish("fast"); }), HasSubstr("Use auto or standard"));
}

TEST(Planner, Tf32IsSuggestedOnlyForAWideLayerInFp32OnAChipThatHasIt) {
  const auto suggested = [](int capability, Precision precision, RnnSpec spec) {
    spec.algorithm = "standard";
    const auto device = open_simulated({.capability = capability}, {.precision = precision});
    return device->kernels().make_rnn(spec)->choice().would_gain_from_tf32;
  };
  EXPECT_TRUE(suggested(80, Precision::fp32, kWideGru));
  EXPECT_FALSE(suggested(80, Precision::fp32, kSmallLstm));
  EXPECT_FALSE(suggested(80, Precision::tf32, kWideGru));
  EXPECT_FALSE(suggested(75, Precision::fp32, kWideGru));
}

// The suite checks only the algorithms that pass their trial, which on the simulator all must.
TEST_P(DeviceTest, OnTheSimulatorEveryAlgorithmIsChecked) {
  if (only_standard_is_allowed()) GTEST_SKIP() << "CAIRNN_RNN_ALGORITHM bars some";
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
    ASSERT_TRUE(reopen(precision));
    EXPECT_EQ(
        all_plans(random_problem({Cell::lstm, 4, 13, 2, 4, 3, false, true, {{0.3F}}}).spec).size(),
        5U);
  }
}

TEST_P(DeviceTest, OnTheSimulatorATrialCannotHideAWrongAlgorithmFromTheSuite) {
  if (only_standard_is_allowed()) GTEST_SKIP() << "CAIRNN_RNN_ALGORITHM bars it";
  sim::settings().fault = sim::Fault::wrong_persistent;
  EXPECT_NONFATAL_FAILURE(all_plans(kWideGru), "wrong results");
  sim::settings().fault = sim::Fault::none;
}

TEST_P(DeviceTest, OnTheSimulatorATrialCannotHideRefusedResidentKernelsFromTheSuite) {
  if (only_standard_is_allowed()) GTEST_SKIP() << "CAIRNN_RNN_ALGORITHM bars them";
  sim::settings().fault = sim::Fault::no_resident;
  EXPECT_NONFATAL_FAILURE(all_plans(kSmallGruResetBefore), "starting a resident kernel");
  sim::settings().fault = sim::Fault::none;
}

TEST_P(DeviceTest, OnTheSimulatorAPersistentKernelIsNotStrictFp32) {
  const RnnProblem problem =
      random_problem({Cell::rnn, 7, 19, 1, 4, 5, false, false, {}, "persistent_small"});
  const Tensor y = blank({4, 5, 19});
  const auto plan = kernels().make_rnn(problem.spec);
  plan->set_weights(upload(problem.spec, problem.weights));
  const auto pass = plan->make_pass();
  pass->forward({upload(problem.x, {4, 5, 7}), y, {upload(problem.h, {1, 5, 19})}});
  EXPECT_GT(worst_mismatch(download(y), solve(problem).y).error, kStrictRnnBound);
}

}  // namespace
}  // namespace cairnn::testing
