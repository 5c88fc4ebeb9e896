#include "logs/console.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <pty.h>

#include <array>
#include <cstdlib>

#include "support/files.h"

namespace cairnn::logs {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

/// A pipe or a terminal of 80 columns.
class Screen {
 public:
  explicit Screen(bool terminal) {
    setenv("TERM", "xterm", 1);
    const winsize size{.ws_row = 24, .ws_col = 80};
    termios raw{};
    cfmakeraw(&raw);
    EXPECT_EQ(terminal ? openpty(&ends_[0], &ends_[1], nullptr, &raw, &size) : pipe(ends_.data()),
              0);
  }
  ~Screen() { close(ends_[0]); }

  int descriptor() const { return ends_[1]; }

  std::string close_and_read() {
    close(ends_[1]);
    std::string text;
    for (char c = 0; read(ends_[0], &c, 1) == 1;) text += c;
    return text;
  }

 private:
  std::array<int, 2> ends_{};
};

Status at_step(std::int64_t step) { return {step, 1000, 1, 2, 1.5, 150000, "chars"}; }

TEST(Console, APipeGetsPlainLinesWithSpeedAndTimeLeft) {
  Screen screen(false);
  Console console(screen.descriptor());
  // A resumed run: the time left comes from the steps of this invocation.
  for (int second = 0; second < 15; ++second) {
    console.progress(at_step(200 + 10 * second), Console::Clock::time_point(second * 1s));
  }
  EXPECT_EQ(screen.close_and_read(),
            "epoch 1/2, step 250/1000 (25%), loss 1.500, 150.0k chars/s, 1m15s left\n");
}

TEST(Console, ATerminalGetsABarThatStaysBelowTheLines) {
  Screen screen(true);
  Console console(screen.descriptor());
  console.progress(at_step(0), Console::Clock::time_point(0s));
  console.progress(at_step(500), Console::Clock::time_point(9s));
  console.info("saved");
  console.end_progress();
  const std::string bar =
      "epoch 1/2 [#########..........]  50%  loss 1.500  150.0k chars/s  9s left";
  EXPECT_THAT(screen.close_and_read(),
              EndsWith("\r" + bar + "\x1b[K\r\x1b[Ksaved\n" + bar + "\r\x1b[K"));
}

TEST(Console, TheBarFitsEveryWidth) {
  for (std::size_t columns = 1; columns < 200; ++columns) {
    const std::string line = format_progress(at_step(999), 4000, columns);
    EXPECT_LT(line.size(), columns);
    if (columns >= 40) {
      EXPECT_THAT(line, EndsWith("150.0k chars/s  1h06m left"));
    }
  }
}

TEST(Console, ASampleCannotControlTheTerminal) {
  Screen screen(false);
  Console(screen.descriptor()).sample("sample", "β\x1b[2J\n\a");
  EXPECT_EQ(screen.close_and_read(), "sample: \"β\\x1b[2J\\n\\x07\"\n");
}

TEST(Console, APathCannotForgeALine) {
  const testing::TempDir dir;
  Screen screen(false);
  Console console(screen.descriptor());
  console.log_to(ckpt::HeldFolder(dir.path()), "log.txt");
  console.warn("cannot read a\nsaved at step 9");
  EXPECT_EQ(screen.close_and_read(), "warning: cannot read a\\nsaved at step 9\n");
  EXPECT_THAT(testing::read_file(dir / "log.txt"), EndsWith("a\\nsaved at step 9\n"));
}

TEST(Console, WithALogFileOnlyWarningsAreAlsoShown) {
  const testing::TempDir dir;
  Screen screen(false);
  Console console(screen.descriptor());
  console.log_to(ckpt::HeldFolder(dir.path()), "log.txt");
  console.info("saved");
  console.warn("skipped");
  EXPECT_EQ(screen.close_and_read(), "warning: skipped\n");
  EXPECT_THAT(testing::read_file(dir / "log.txt"),
              MatchesRegex("[-0-9]+ [:0-9]+ saved\n[-0-9]+ [:0-9]+ warning: skipped\n"));
}

TEST(Console, LinesThatTheLogFileCannotTakeAreShown) {
  const testing::TempDir dir;
  std::filesystem::create_directory(dir / "log.txt");
  Screen screen(false);
  Console console(screen.descriptor());
  console.log_to(ckpt::HeldFolder(dir.path()), "log.txt");
  console.info("saved");
  EXPECT_THAT(screen.close_and_read(), AllOf(HasSubstr("cannot write"), EndsWith("\nsaved\n")));
}

}  // namespace
}  // namespace cairnn::logs
