// The three tasks, as people run them, on small files that are made here.

#include <gmock/gmock.h>

#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>

#include "cairnn/ckpt/reader.h"
#include "mpi/mpirun.h"
#include "support/process.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;

/// Two series with a daily cycle.
std::string daily_table() {
  std::string text = "date,load,heat\n";
  for (int hour = 0; hour < 1300; ++hour) {
    text += std::to_string(hour) + "," + std::to_string(5 * std::sin(hour * M_PI / 12)) + "," +
            std::to_string(hour % 24) + "\n";
  }
  return text;
}

/// The label is the speed of a wave.
std::string wave_recordings(int count, double phase) {
  std::string text = "# waves\n@problemName Waves\n@data\n";
  for (int i = 0; i < count; ++i) {
    for (int channel = 0; channel < 2; ++channel) {
      for (int t = 0; t < 6 + i % 7; ++t)
        text += std::to_string(std::sin(phase * i + channel + t * (i % 2 ? 0.3 : 1.4))) + ",";
      text.back() = ':';
    }
    text += i % 2 ? "slow\n" : "fast\n";
  }
  return text;
}

/// Each of five letters has one sound.
std::string regular_dictionary() {
  std::string text = "a.m. EY2 EH1 M\nab(2) AA1 B # rare\n";
  for (int number = 5; number < 2000; ++number) {
    std::string word, phones;
    for (int rest = number; rest > 0; rest /= 5) {
      word += "abdik"[rest % 5];
      phones += std::array{" AE1", " B", " D", " IH0", " K"}[rest % 5];
    }
    text += word + phones + "\n";
  }
  return text;
}

struct Task {
  std::string program;
  std::vector<std::string> files;  ///< their contents
  std::string key;
  double least, most;  ///< far from what an untrained model scores
  /// A line that is added to the last file, and what the message then says.
  std::vector<std::pair<std::string, std::string>> faults;

  friend void PrintTo(const Task& task, std::ostream* out) { *out << task.program; }
};

class ExampleTask : public ::testing::TestWithParam<Task> {
 protected:
  Words command(const std::string& run, const std::string& extra_line = "") const {
    Words arguments;
    for (const std::string& contents : GetParam().files) {
      arguments.push_back("data" + std::to_string(arguments.size()));
      write_file(folder_ / arguments.back(),
                 contents + (&contents == &GetParam().files.back() ? extra_line : ""));
    }
    arguments.push_back(run);
    return program_argv(arguments, GetParam().program);
  }

  double score(const Words& argv, ProcessOptions options = {}) const {
    options.folder = folder_.path();
    const Outcome outcome = run_process(argv, options);
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return nlohmann::json::parse(outcome.out).at(GetParam().key);
  }

  std::vector<double> weights(const std::string& run) const {
    return ckpt::Reader::open(folder_ / run).load("output/weight").to_doubles();
  }

  TempDir folder_;
};

TEST_P(ExampleTask, LearnsAndEndsAlikeAfterAKillAndOnTwoReplicas) {
  const double unbroken = score(command("unbroken"));
  EXPECT_GE(unbroken, GetParam().least);
  EXPECT_LE(unbroken, GetParam().most);

  Process killed(command("killed"), {.folder = folder_.path()});
  killed.wait_until(
      [&] { return std::filesystem::exists(folder_ / "killed/save_model/checkpoint"); });
  killed.send(SIGKILL);
  killed.wait();
  EXPECT_EQ(score(command("killed")), unbroken);
  EXPECT_TRUE(weights("killed") == weights("unbroken"));

#ifdef CAIRNN_HAS_MPI
  score(mpirun({"-n", "2"}) + command("two"), under_mpi());
  EXPECT_THAT(weights("two"),
              ::testing::Pointwise(::testing::DoubleNear(1e-3), weights("unbroken")));
#endif
}

TEST_P(ExampleTask, NamesTheLineOfBadDataAndStartsNoRun) {
  const std::string& last = GetParam().files.back();
  const std::string line = ", line " + std::to_string(std::ranges::count(last, '\n') + 1) + ": ";
  for (const auto& [extra_line, cause] : GetParam().faults) {
    const Outcome outcome = run_process(command("run", extra_line), {.folder = folder_.path()});
    EXPECT_EQ(outcome.exit_code, 2) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(line + cause));
    EXPECT_FALSE(std::filesystem::exists(folder_ / "run"));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Of, ExampleTask,
    ::testing::Values(Task{"forecast",
                           {daily_table()},
                           "test_mse",
                           0,
                           0.3,
                           {{"1300,1,nan", "column 3 must be a number"},
                            {"1300,,2", "column 2 must be"},
                            {"1300,1", "2 columns"},
                            {"0.5,1,2", "column 1 must be a date"},
                            {"1200-01-01,1,2", "column 1 must be a date"},
                            {"Total,1,2", "column 1 must be a date"}}},
                      Task{"classify",
                           {wave_recordings(40, 1), wave_recordings(20, 1.7)},
                           "test_accuracy",
                           0.95,
                           1,
                           {{"1,2:3,?:fast", "a value must be"},
                            {"1,2:3:fast", "its channels differ"},
                            {"1,2:fast", "1 channels"},
                            {"1,2:3,4:still", "no training sequence has the label 'still'"},
                            {"1,2:3,4", "a sequence needs"}}},
                      Task{"spell",
                           {regular_dictionary()},
                           "word_error",
                           0,
                           0.3,
                           {{"bad", "'bad' has no phones"},
                            {"bad B 1", "'1' is no phone"},
                            {"bad 0.5 B", "'0.5' is no phone"},
                            {std::string(201, 'a') + " B", "a word has at most"}}}),
    [](const auto& each) { return each.param.program; });

}  // namespace
}  // namespace cairnn::testing
