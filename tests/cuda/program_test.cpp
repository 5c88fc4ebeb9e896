// Whole runs of cairnn-sim, beside cairnn on the CPU.

#include <gmock/gmock.h>

#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cairnn/ckpt/reader.h"
#include "support/process.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Outcome run_simulated(const Words& arguments, const Words& environment = {}) {
  return run_process(program_argv(arguments, "cairnn-sim"), {.environment = environment});
}

/// The largest, over all saved tensors, of |a - b| / |b|.
double distance(const std::filesystem::path& a, const std::filesystem::path& b) {
  const ckpt::Reader first = ckpt::Reader::open(a);
  const ckpt::Reader second = ckpt::Reader::open(b);
  EXPECT_EQ(first.step(), second.step());
  EXPECT_FALSE(second.tensors().empty());
  double largest = 0;
  for (const ckpt::TensorInfo& tensor : second.tensors()) {
    const std::vector<double> actual = first.load(tensor.key).to_doubles();
    const std::vector<double> expected = second.load(tensor.key).to_doubles();
    double difference = 0;
    double size = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      difference = std::hypot(difference, actual.at(i) - expected[i]);
      size = std::hypot(size, expected[i]);
    }
    EXPECT_TRUE(std::isfinite(difference)) << tensor.key;
    if (difference > 0) largest = std::max(largest, difference / size);
  }
  return largest;
}

class SimulatedRun : public ::testing::TestWithParam<const char*> {
 protected:
  SimulatedRun() {
    std::string text;
    for (int i = 0; i < 30; ++i) text += "line " + std::to_string(i * i) + " of the text\n";
    write_file(corpus(), text);
  }

  std::filesystem::path corpus() const { return folder_ / "corpus.txt"; }
  std::filesystem::path run(const std::string& name) const { return folder_ / name; }
  std::filesystem::path saved(const std::string& name, int step) const {
    return run(name) / "save_model" / ("model-" + std::to_string(step));
  }

  /// An epoch has 16 steps.
  Words train(const std::string& name, int last_step) const {
    return {"train",
            "--data_file=" + corpus().string(),
            "--output_dir=" + run(name).string(),
            "--max_steps=" + std::to_string(last_step),
            "--hidden_size=13",
            "--batch_size=5",
            "--num_unrollings=7",
            "--dropout=0.2",
            "--ema_decay=0.9",
            "--max_to_keep=0",
            "--threads=1"};
  }

  static void on_cpu(const Words& arguments) {
    const Outcome outcome = run_cairnn(arguments + Words{"--device=cpu"});
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
  }

  static void on_gpu(const Words& arguments, const Words& environment = {}) {
    const Outcome outcome = run_simulated(arguments + Words{"--device=cuda"}, environment);
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
  }

  /// The simulator's trace of a run.
  Words trace_of(const Words& arguments, const Words& environment) const {
    const std::filesystem::path file = folder_ / "trace";
    std::filesystem::remove(file);
    on_gpu(arguments, environment + Words{"CAIRNN_SIM_TRACE=" + file.string()});
    Words lines;
    std::istringstream text(read_file(file));
    for (std::string line; std::getline(text, line);) lines.push_back(line);
    return lines;
  }

 private:
  TempDir folder_;
};

TEST_F(SimulatedRun, ExamplesOfSubwordsTrainScoreAndSampleAsOnTheCpu) {
  const Words model = {"--examples=lines", "--tokenizer=bpe:290", "--tie_weights"};
  on_cpu(train("unbroken", 12) + model);
  on_cpu(train("by_turns", 4) + model);
  on_gpu(train("by_turns", 12) + model);
  EXPECT_LT(distance(run("by_turns"), run("unbroken")), 1e-3);

  const auto results = [&](const Words& words, const char* key) {
    const Words all = words + Words{"--init_dir", run("unbroken"), "--json"};
    return std::pair(
        nlohmann::json::parse(run_cairnn(all + Words{"--device=cpu"}).out).at(key),
        nlohmann::json::parse(run_simulated(all + Words{"--device=cuda"}).out).at(key));
  };
  const auto samples = results({"sample", "--num_samples=20", "--length=6", "--seed=1"}, "samples");
  EXPECT_EQ(samples.first, samples.second);
  const auto lines = results({"eval", "--per_line"}, "lines");
  ASSERT_EQ(lines.second.size(), 30);
  for (std::size_t k = 0; k < 30; ++k)
    EXPECT_NEAR(lines.first[k].at("loss"), lines.second[k].at("loss"), 1e-4);
}

const auto kNameByValue = [](const auto& each) { return each.param; };

class EachCell : public SimulatedRun {};
INSTANTIATE_TEST_SUITE_P(Cells, EachCell,
                         ::testing::Values("rnn", "lstm", "gru", "gru_reset_before"), kNameByValue);

// Adam's first step moves each weight by the whole learning rate, in the direction of its gradient,
// so the approximate tanh can turn round one whose gradient is nearly zero. The persistent kernels
// therefore take over only once Adam has seen a few gradients.
TEST_P(EachCell, TrainedByTurnsOnTheGpuAndTheCpuEndsWhereAnUnbrokenCpuRunDoes) {
  const Words learned = {"--embedding_size=9", "--input_dropout=0.1", "--weight_dropout=0.1"};
  for (const bool one_hot : {true, false}) {
    const std::string name = one_hot ? "one_hot" : "learned";
    const Words model = Words{"--model", GetParam()} + (one_hot ? Words{} : learned);
    on_cpu(train(name + "_unbroken", 40) + model);
    on_gpu(train(name, 9) + model, {"CAIRNN_RNN_ALGORITHM=standard"});
    on_cpu(train(name, 14) + model);
    const bool suits_cudnn = GetParam() != std::string("gru_reset_before");
    on_gpu(train(name, 35) + model,
           {std::string("CAIRNN_RNN_ALGORITHM=") + (suits_cudnn ? "persistent_small" : "resident"),
            "CAIRNN_SIM_REVERSE=1", "CAIRNN_SIM_SCHEDULE=compute"});
    on_cpu(train(name, 40) + model);
    const double apart = distance(run(name), run(name + "_unbroken"));
    RecordProperty(name, (std::ostringstream() << apart).str());
    EXPECT_LT(apart, 1e-3) << name;
  }
}

class EachSchedule : public SimulatedRun {};
INSTANTIATE_TEST_SUITE_P(Schedules, EachSchedule,
                         ::testing::Values("lazy", "eager", "compute", "copy"), kNameByValue);

TEST_P(EachSchedule, ASaveAtEveryStepHoldsExactlyThatStep) {
  constexpr int kSteps = 5;
  on_gpu(train("saving", kSteps) + Words{"--save_every=1"},
         {std::string("CAIRNN_SIM_SCHEDULE=") + GetParam(), "CAIRNN_SIM_HOLD_MS=50"});
  // A run that stops has no later step that could leak into its checkpoint.
  for (int step = 1; step <= kSteps; ++step) {
    on_gpu(train("stopping", step));
    EXPECT_EQ(distance(saved("saving", step), saved("stopping", step)), 0) << "step " << step;
  }
}

TEST_F(SimulatedRun, TheNextPassesRunWhileASnapshotsCopyIsHeldBack) {
  int overlaps = 0;
  bool copy_waiting = false;
  bool forward_ran = false;
  for (const std::string& line :
       trace_of(train("run", 9) + Words{"--save_every=2"},
                {"CAIRNN_SIM_SCHEDULE=compute", "CAIRNN_SIM_HOLD_MS=500"})) {
    EXPECT_NE(line, "queue copy download_pageable");
    if (line == "queue copy download") copy_waiting = true;
    if (line == "run copy download") copy_waiting = forward_ran = false;
    if (line == "run compute rnn_forward") forward_ran = copy_waiting;
    if (line == "run compute rnn_backward_weights" && std::exchange(forward_ran, false)) ++overlaps;
  }
  EXPECT_GT(overlaps, 0);
}

TEST_F(SimulatedRun, WarmStepsAreGraphsThatTheHostQueuesAheadOfTheGpu) {
  int graphs = 0;
  int ahead = 0;
  int most_ahead = 0;
  for (const std::string& line : trace_of(train("run", 12), {})) {
    if (line == "run compute graph") --ahead;
    if (line != "queue compute graph") continue;
    ++graphs;
    most_ahead = std::max(most_ahead, ++ahead);
  }
  // Each step after the first has one for the passes and one for the update.
  EXPECT_GE(graphs, 2 * 11);
  EXPECT_GE(most_ahead, 2 * 2);
}

TEST_F(SimulatedRun, WhereCaptureFailsTrainingGoesOnToTheSameBits) {
  on_gpu(train("graphs", 20));
  const Words trace = trace_of(train("plain", 20), {"CAIRNN_SIM_FAULT=no_capture"});
  EXPECT_THAT(trace, Not(::testing::Contains("run compute graph")));
  EXPECT_EQ(distance(run("plain"), run("graphs")), 0);
}

TEST_F(SimulatedRun, ACheckpointCarriesTheChoiceOfAlgorithmIntoTheResumedRun) {
  on_gpu(train("run", 2), {"CAIRNN_SIM_FAULT=no_persistent"});
  on_gpu(train("run", 4));
  const std::string record = ckpt::Reader::open(run("run")).side_file("record.json").value();
  EXPECT_THAT(record, AllOf(HasSubstr(",5x7,train,fp32=wavefront:3"),
                            Not(HasSubstr(",5x7,train,fp32=persistent"))));
}

TEST_F(SimulatedRun, AResumedRunThatCannotKeepItsAlgorithmSaysSo) {
  on_gpu(train("run", 2));
  const Outcome resumed = run_simulated(train("run", 4), {"CAIRNN_SIM_FAULT=no_persistent"});
  EXPECT_EQ(resumed.exit_code, 0) << resumed;
  EXPECT_THAT(resumed.err,
              ::testing::ContainsRegex(
                  "warning: the layers [^\n]*train[^\n]* in place of persistent_small"));
}

TEST_F(SimulatedRun, KilledAndResumedOnShakespeareItEndsWhereTheCpuDoes) {
  const auto plays = external_data("tiny_shakespeare.txt");
  if (!plays) GTEST_SKIP() << "no test data";
  write_file(corpus(), read_file(*plays).substr(0, 4000));
  const auto an_epoch = [&](const std::string& name) {
    return Words{"train",
                 "--data_file=" + corpus().string(),
                 "--output_dir=" + run(name).string(),
                 "--num_epochs=1",
                 "--hidden_size=32",
                 "--save_every=3",
                 "--json"};
  };
  Process doomed(program_argv(an_epoch("gpu") + Words{"--device=cuda"}, "cairnn-sim"));
  doomed.wait_until([&] { return std::filesystem::exists(saved("gpu", 3)); });
  doomed.send(SIGKILL);
  doomed.wait();
  on_gpu(an_epoch("gpu"));
  on_cpu(an_epoch("cpu"));
  const double apart = distance(run("gpu"), run("cpu"));
  RecordProperty("distance", (std::ostringstream() << apart).str());
  EXPECT_LT(apart, 1e-3);
}

TEST_F(SimulatedRun, AWavefrontResumesToTheBitsOfAnUnbrokenRunAndFollowsTheCpu) {
  const Words deep = {"--num_layers=3", "--weight_dropout=0.1"};
  const Words wavefront = {"CAIRNN_RNN_ALGORITHM=wavefront"};
  on_cpu(train("cpu", 20) + deep);
  on_gpu(train("unbroken", 20) + deep, wavefront);
  on_gpu(train("resumed", 7) + deep, wavefront + Words{"CAIRNN_SIM_FAULT=no_capture"});
  const Outcome resumed = run_simulated(train("resumed", 20) + deep);
  EXPECT_THAT(resumed.err, HasSubstr("rnn_plans: wavefront fp32; graphs: true\n")) << resumed;
  EXPECT_EQ(distance(run("resumed"), run("unbroken")), 0);
  EXPECT_LT(distance(run("resumed"), run("cpu")), 1e-3);
}

TEST_F(SimulatedRun, ResidentKernelsResumeToTheBitsOfAnUnbrokenRunAndFollowTheCpu) {
  const Words fastest = {"CAIRNN_SIM_FAULT=slow_cudnn"};
  on_cpu(train("cpu", 8));
  on_gpu(train("unbroken", 8), fastest);
  on_gpu(train("resumed", 3), fastest + Words{"CAIRNN_SIM_REVERSE=1"});
  const Outcome resumed = run_simulated(train("resumed", 8));
  EXPECT_THAT(resumed.err, HasSubstr("rnn_plans: resident fp32; graphs: true\n")) << resumed;
  EXPECT_EQ(distance(saved("resumed", 8), saved("unbroken", 8)), 0);
  EXPECT_LT(distance(saved("resumed", 8), saved("cpu", 8)), 1e-3);
}

TEST_F(SimulatedRun, TheLibrarysTrainerKeepsTheAlgorithmAcrossAResumeToo) {
  const auto epochs = [&](const char* count, const Words& environment) {
    return run_process(program_argv({corpus().string(), run("run").string(), count, "cuda"},
                                    "residual-sim"),
                       {.environment = environment})
        .err;
  };
  EXPECT_THAT(epochs("1", {"CAIRNN_SIM_FAULT=slow_persistent"}), HasSubstr("rnn_plans: standard"));
  EXPECT_THAT(epochs("2", {}), AllOf(HasSubstr("resuming"), HasSubstr("rnn_plans: standard")));
}

TEST_F(SimulatedRun, AFailedCaptureIsWarnedOfOnceWithItsCause) {
  const std::string model = "--init_dir=" + run("run").string();
  for (const Words& command : {train("run", 40) + Words{"--num_epochs=2"}, Words{"eval", model},
                               Words{"sample", model, "--length=3", "--start_text=l"}}) {
    const Outcome outcome =
        run_simulated(command + Words{"--device=cuda"}, {"CAIRNN_SIM_FAULT=no_capture"});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_THAT(outcome.err,
                ::testing::ContainsRegex(
                    "warning: a CUDA graph could not be captured[^\n]*spoiled the capture"));
    EXPECT_EQ(outcome.err.find("a CUDA graph"), outcome.err.rfind("a CUDA graph")) << outcome;
    if (command[0] == "train") {
      EXPECT_THAT(outcome.err, HasSubstr("; graphs: false\n"));
    }
  }
}

TEST(BenchTrain, SaysWhatRan) {
  const auto bench = [](const Words& flags, const Words& environment = {}) {
    const Outcome outcome =
        run_simulated(Words{"bench", "train", "--json", "--seconds=0", "--rounds=1",
                            "--batch_size=2", "--num_unrollings=3"} +
                          flags,
                      environment);
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return std::pair(nlohmann::json::parse(outcome.out), outcome.err);
  };
  const auto plans = [](const char* algorithm, const char* precision) {
    return nlohmann::json::array({{{"algorithm", algorithm}, {"precision", precision}}});
  };
  const auto [small, quiet] = bench({"--hidden_size=8", "--precision=bf16"});
  EXPECT_EQ(small.at("graphs"), true);
  EXPECT_EQ(small.at("rnn_plans"), plans("persistent_small", "tf32"));
  EXPECT_THAT(quiet, AllOf(Not(HasSubstr("warning")), Not(HasSubstr("--precision tf32"))));

  const auto [direct, warned] = bench({"--hidden_size=8"}, {"CAIRNN_SIM_FAULT=no_capture"});
  EXPECT_EQ(direct.at("graphs"), false);
  EXPECT_THAT(warned, HasSubstr("warning: a CUDA graph could not be captured"));

  const auto [wide, advised] = bench({"--model=rnn", "--num_layers=1", "--hidden_size=256"},
                                     {"CAIRNN_RNN_ALGORITHM=standard"});
  EXPECT_EQ(wide.at("rnn_plans"), plans("standard", "fp32"));
  EXPECT_THAT(advised, HasSubstr("--precision tf32"));

  const auto [on_cpu, silent] = bench({"--hidden_size=8", "--device=cpu"});
  EXPECT_EQ(on_cpu.at("graphs"), false);
  EXPECT_EQ(on_cpu.at("rnn_plans"), plans("cpu", "fp32"));
  EXPECT_THAT(silent, Not(HasSubstr("warning")));
}

TEST_F(SimulatedRun, TheExampleRunsItsOwnKernelAndEndsWhereItDoesOnTheCpu) {
  for (const char* device : {"cuda", "cpu"}) {
    const Outcome outcome = run_process(
        program_argv({corpus().string(), run(device).string(), "3", device}, "residual-sim"));
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
  }
  const double apart = distance(run("cuda"), run("cpu"));
  EXPECT_LT(apart, 1e-3);
  EXPECT_GT(apart, 0) << "two devices do not round alike";
}

TEST_F(SimulatedRun, Bf16AndTf32LearnWhatFp32Does) {
  const auto perplexity = [&](const std::string& precision) {
    on_gpu(train(precision, 32) + Words{"--precision", precision, "--learning_rate=0.02"});
    return ckpt::Reader::open(run(precision), {.prefer_best = true}).metric().value();
  };
  const double exact = perplexity("fp32");
  for (const char* precision : {"tf32", "bf16"}) {
    const double rounded = perplexity(precision);
    EXPECT_NE(rounded, exact) << precision;
    EXPECT_NEAR(rounded, exact, 0.02 * exact) << precision;
  }
}

TEST_F(SimulatedRun, AModelTooLargeForTheGpuSaysWhatToLower) {
  const Outcome outcome =
      run_simulated(train("run", 1) + Words{"--hidden_size=700"}, {"CAIRNN_SIM_MEMORY_MIB=16"});
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("out of memory"), HasSubstr("--batch_size")));
}

TEST_F(SimulatedRun, WithNoGpuCudaIsRefusedAndAutoSaysThatItChoseTheCpu) {
  const ProcessOptions hidden{.environment = {"CUDA_VISIBLE_DEVICES="}};
  const Outcome refused = run_cairnn(train("run", 1) + Words{"--device=cuda"}, hidden);
  EXPECT_EQ(refused.exit_code, 2) << refused;
  EXPECT_THAT(refused.err, AllOf(HasSubstr("--device cuda: "), HasSubstr("--device cpu")));
  EXPECT_FALSE(std::filesystem::exists(run("run")));

  const Outcome automatic = run_cairnn(train("run", 1), hidden);
  EXPECT_EQ(automatic.exit_code, 0) << automatic;
  EXPECT_THAT(automatic.err, ::testing::ContainsRegex("auto.*cpu"));
}

TEST(Program, LoadsNoneOfNvidiasLibrariesAtStartUp) {
  const Outcome listed = run_cairnn({}, {.environment = {"LD_TRACE_LOADED_OBJECTS=1"}});
  EXPECT_THAT(listed.out,
              AllOf(HasSubstr("libc.so"), Not(HasSubstr("libcu")), Not(HasSubstr("libnccl"))));
}

TEST(Doctor, ChecksEveryDevice) {
  const Outcome outcome = run_simulated({"doctor", "--json"}, {"CAIRNN_SIM_GPUS=2"});
  ASSERT_EQ(outcome.exit_code, 0) << outcome;
  const auto devices = nlohmann::json::parse(outcome.out).at("devices");
  ASSERT_EQ(devices.size(), 3U);
  EXPECT_EQ(devices[2]["name"], "cuda:1");
  EXPECT_EQ(devices[2]["checks"].size(), 13U);
  for (const auto& check : devices[2]["checks"]) EXPECT_LT(check.at("error"), 1e-5) << check;
}

TEST(Doctor, NamesThePartsThatAFaultyGpuGetsWrong) {
  const Outcome outcome =
      run_simulated({"doctor"}, {"CAIRNN_SIM_GPUS=1", "CAIRNN_SIM_FAULT=wrong_products"});
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.out, AllOf(::testing::ContainsRegex("linear +WRONG"),
                                 Not(::testing::ContainsRegex("dropout +WRONG"))));
}

TEST(Doctor, ExplainsAnOldDriverWithoutFailing) {
  const Outcome outcome = run_simulated({"doctor"}, {"CAIRNN_SIM_FAULT=old_driver"});
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("Update the driver"));
}

}  // namespace
}  // namespace cairnn::testing
