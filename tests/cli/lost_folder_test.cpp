// A live run whose folder is deleted, moved or replaced.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <vector>

#include "cairnn/ckpt/reader.h"
#include "cli/resume_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;

class LostFolder : public ResumeFixture {
 protected:
  void expect_loss(Process& process, const std::function<void()>& take_folder) const {
    ASSERT_TRUE(process.wait_until([&] { return exists("run/metrics.jsonl"); })) << process.err();
    take_folder();
    const Outcome outcome = process.wait();
    EXPECT_EQ(outcome.exit_code, 1) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr("error: run"));
    EXPECT_THAT(outcome.err, HasSubstr("was deleted, moved or replaced"));
  }

  /// Trains on a corpus that comes through a pipe, and only after `meanwhile`.
  Outcome train_after(const Words& flags, const std::function<void()>& meanwhile) const {
    const std::filesystem::path fifo = folder_ / "pipe";
    EXPECT_EQ(mkfifo(fifo.c_str(), 0600), 0);
    Process process = start(overridden(flags, {"--data_file=pipe"}));
    int writer = -1;
    EXPECT_TRUE(process.wait_until([&] {
      writer = open(fifo.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC);
      return writer >= 0;
    })) << process.err();
    meanwhile();
    const std::string corpus = read("corpus.txt");
    EXPECT_EQ(::write(writer, corpus.data(), corpus.size()), std::ssize(corpus));
    close(writer);
    std::filesystem::remove(fifo);
    return process.wait();
  }

  void replace_run() const {
    std::filesystem::remove_all(folder_ / "run");
    train({"--seed=2", "--hidden_size=8"});
  }
};

TEST_F(LostFolder, TheRunThatTakesThePathIsLeftAlone) {
  train({"--output_dir=other", "--save_every=5", "--log_to_file"});
  const std::string other = snapshot("other");
  Process old =
      start_endless({"--save_every=1", "--max_to_keep=1", "--progress_freq=1", "--log_to_file"});
  expect_loss(old, [&] {
    std::filesystem::rename(folder_ / "run", folder_ / "moved");
    std::filesystem::rename(folder_ / "other", folder_ / "run");
  });
  std::filesystem::rename(folder_ / "run", folder_ / "other");
  EXPECT_TRUE(snapshot("other") == other);
}

TEST_F(LostFolder, ARunThatWouldNotSaveForLongEndsAndMakesNoFolder) {
  for (const char* name : {"run", "run/save_model", "run/best_model"}) {
    std::filesystem::remove_all(folder_ / "run");
    Process old = start_endless({"--save_interval=0"});
    expect_loss(old, [&] { std::filesystem::rename(folder_ / name, folder_ / "gone"); });
    EXPECT_FALSE(exists(name));
    EXPECT_THAT(old.err(), ::testing::Not(HasSubstr("validation")));
    std::filesystem::remove_all(folder_ / "gone");
  }
}

TEST_F(LostFolder, OverwriteSparesARunThatCameAfterItsStart) {
  for (const bool had_folder : {false, true}) {
    std::filesystem::remove_all(folder_ / "run");
    if (had_folder) std::filesystem::create_directory(folder_ / "run");
    std::string other;
    const Outcome outcome = train_after({"--overwrite"}, [&] {
      replace_run();
      other = snapshot("run/save_model");
    });
    EXPECT_EQ(outcome.exit_code, had_folder ? 1 : 2) << outcome;
    EXPECT_TRUE(snapshot("run/save_model") == other);
  }
}

TEST_F(LostFolder, AFinishedRunIsNotGivenAnothersScores) {
  train();
  const Outcome outcome = train_after({}, [&] { replace_run(); });
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("was deleted, moved or replaced"));
}

TEST_F(LostFolder, ACopyHasTheBestThatItsSourceHadWhenItWasCopied) {
  const std::vector<std::function<void()>> changes = {[&] {
                                                        train({"--init_dir=run", "--num_epochs=3"});
                                                      },
                                                      [&] { replace_run(); }};
  for (const auto& change : changes) {
    for (const char* run : {"run", "copy"}) std::filesystem::remove_all(folder_ / run);
    train();
    const nlohmann::json source = read_json("run/result.json");
    const ckpt::Reader best = ckpt::Reader::open(folder_ / "run/best_model");
    const Outcome outcome =
        train_after({"--init_dir=run", "--output_dir=copy", "--max_steps=19"}, change);

    ASSERT_EQ(outcome.exit_code, 0) << outcome;
    for (const char* key : {"best_model", "best_valid_ppl"}) {
      EXPECT_EQ(read_json("copy/result.json").at(key), source.at(key));
    }
    EXPECT_EQ(ckpt::Reader::open(folder_ / "copy/best_model").load("output/weight").bytes,
              best.load("output/weight").bytes);
  }
}

}  // namespace
}  // namespace cairnn::testing
