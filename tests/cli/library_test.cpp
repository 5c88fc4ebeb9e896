// The language model as a library, against the commands that are its clients.

#include <nlohmann/json.hpp>

#include "cairnn/backends/backends.h"
#include "cairnn/bench/bench.h"
#include "cairnn/lm/sample.h"
#include "cairnn/lm/score.h"
#include "cairnn/lm/train.h"
#include "cli/resume_fixture.h"
#include "support/refusal.h"

namespace cairnn::testing {
namespace {

class LmLibrary : public ResumeFixture {
 protected:
  LmLibrary() { set_option_spelling(nullptr); }

  lm::Settings settings(const char* run) const {
    return {.data_file = folder_ / "corpus.txt",
            .model = Cell::gru,
            .hidden_size = 8,
            .dropout = 0.1,
            .num_epochs = 2,
            .output_dir = folder_ / run,
            .device = "cpu"};
  }

  void command(const char* run, const char* more = "--verbose=0") {
    succeed({"train", "--data_file", folder_ / "corpus.txt", "--model=gru", "--hidden_size=8",
             "--dropout=0.1", "--num_epochs=2", "--device=cpu", "--output_dir", run, more});
  }

  const HostOptions quiet_{.handle_signals = false, .print_to_stderr = false};
};

TEST_F(LmLibrary, ARunHasTheCommandsRecordsAndEitherResumesTheOthers) {
  command("by_command");
  const lm::RunResult result = lm::train_model(settings("by_library"), quiet_);
  EXPECT_EQ(result.to_json(), read("by_command/result.json"));

  lm::Settings stopping = settings("library_first");
  stopping.max_steps = 3;
  EXPECT_FALSE(lm::train_model(stopping, quiet_).finished);
  command("library_first");
  command("command_first", "--max_steps=3");
  // What is not given is the run's own.
  lm::train_model({.init_dir = folder_ / "command_first", .device = "cpu"}, quiet_);

  for (const std::string run : {"by_library", "library_first", "command_first"}) {
    EXPECT_TRUE(same_state(run, "by_command")) << run;
    for (const std::string& file : {std::string("result.json"), std::string("vocab.json"),
                                    (result.latest_model / "param.json").string(),
                                    (result.latest_model / "record.json").string()}) {
      EXPECT_EQ(read(std::filesystem::path(run) / file), read("by_command/" + file)) << run;
    }
  }
}

TEST_F(LmLibrary, AResultsSettingsNameItsRunAndZeroIsOff) {
  lm::Settings unlimited = settings("run");
  unlimited.max_time = unlimited.best_valid_ppl = 0;
  for (int call = 0; call < 2; ++call) {
    const lm::RunResult result = lm::train_model(unlimited, quiet_);
    EXPECT_GT(result.best_valid_ppl, 1);
    EXPECT_EQ(*result.settings.output_dir, folder_ / "run");
  }
}

TEST_F(LmLibrary, AModelSamplesScoresAndExportsAsTheCommandsDo) {
  command("run");
  const std::unique_ptr<Device> device = open_device("cpu");
  const lm::TrainedModel model({.init_dir = folder_ / "run"});
  lm::Sampler sampler(model.session(*device), {.seed = 5});
  std::vector<std::int32_t> ids = {0};
  sampler.feed(ids);
  while (ids.size() < 21) ids.push_back(sampler.next());
  const std::string text = model.vocabulary().decode(ids);
  EXPECT_EQ(text + "\n", succeed({"sample", "--init_dir=run", "--seed=5", "--length=20",
                                  "--start_text=" + text.substr(0, 1)})
                             .out);

  const double whole =
      lm::score(model.session(*device), model.vocabulary().encode(read("corpus.txt"))).loss;
  EXPECT_EQ(lm::FileScorer({.device = "cpu"}).score(model).loss, whole);
  model.export_to_pytorch(folder_ / "exported");
  const lm::TrainedModel imported({.checkpoint = folder_ / "exported"});
  EXPECT_EQ(lm::FileScorer(settings("unused")).score(imported).loss, whole);
}

TEST_F(LmLibrary, BadSettingsAreRefusedByTheirFieldAndNotAsFlags) {
  using ::testing::HasSubstr;
  const auto refusal = [&](const lm::Settings& bad) {
    return input_refusal([&] { lm::train_model(bad, quiet_); });
  };
  EXPECT_THAT(refusal({.hidden_size = 0}), HasSubstr("`hidden_size` must be"));
  EXPECT_THAT(refusal({.dropout = std::nan("")}), HasSubstr("`dropout` must be"));
  EXPECT_THAT(refusal({.encoding = "klingon"}), HasSubstr("`encoding`"));
  EXPECT_THAT(refusal({.replicas = 2}), HasSubstr("`replicas` is 2"));
  static_assert(!std::is_constructible_v<lm::Settings::Flag, const char*>);
  static_assert(!std::is_constructible_v<lm::Settings::Count, double>);
  command("run");
  lm::Settings wider = settings("run");
  wider.hidden_size = 9;
  EXPECT_THAT(refusal(wider),
              ::testing::AllOf(HasSubstr("`hidden_size` 8 -> 9"), ::testing::Not(HasSubstr("--"))));
  EXPECT_THROW(lm::train_model(settings(std::string(5000, 'x').c_str()), quiet_), Error);
  EXPECT_THROW(bench::measure_training({}, {.rounds = 0}), InputError);
}

TEST_F(LmLibrary, ABackquotedNameInAUsersPathStaysAsItIs) {
  EXPECT_THAT(
      run_process(program_argv({"train", "--data_file=`seed`"}), {.folder = folder_.path()}).err,
      ::testing::HasSubstr("--data_file `seed` does not exist"));
}

}  // namespace
}  // namespace cairnn::testing
