// A live run whose folder is deleted, moved or replaced.

#include <filesystem>
#include <functional>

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

}  // namespace
}  // namespace cairnn::testing
