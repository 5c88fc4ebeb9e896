#include "cairnn/text/unicode.h"
#include "cli/command.h"
#include "cli/run_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

using Program = RunFixture;

/// Splits at spaces outside double quotes.
Words shell_words(const std::string& line) {
  Words words(1);
  bool quoted = false;
  for (const char c : line) {
    if (c == '"') quoted = !quoted;
    if (c == ' ' && !quoted) {
      words.emplace_back();
    } else if (c != '"') {
      words.back() += c;
    }
  }
  return words;
}

TEST_F(Program, EveryCommandHasHelpWithExamplesThatParse) {
  const std::string overview = succeed({"--help"}).out;
  for (const cli::Command& command : cli::all_commands()) {
    EXPECT_THAT(overview, HasSubstr("  " + command.name + " "));
    EXPECT_THAT(succeed(shell_words(command.name + " --help")).out,
                AllOf(HasSubstr("Usage: cairnn " + command.name), HasSubstr("Examples:")));
    for (const std::string& example : command.examples) {
      const std::string start = "cairnn " + command.name;
      const Words words = shell_words(example.substr(example.find(start) + start.size()));
      EXPECT_NO_THROW(cli::Arguments(command.flags, words)) << example;
    }
  }
}

TEST_F(Program, TheManualNamesEveryCommandAndFlag) {
  const std::string manual = read_file(fixture("../../docs/commands.md"));
  for (const cli::Command& command : cli::all_commands()) {
    EXPECT_NE(manual.find("# " + command.name + "\n"), std::string::npos) << command.name;
    for (const cli::Flag& flag : command.flags) {
      EXPECT_NE(manual.find("--" + flag.name), std::string::npos) << flag.name;
    }
  }
}

TEST_F(Program, PrintsItsVersion) {
  EXPECT_THAT(succeed({"--version"}).out, MatchesRegex("cairnn [0-9]+\\.[0-9]+\\.[0-9]+\n"));
}

TEST_F(Program, BadUsageGetsTheWayOut) {
  EXPECT_THAT(refusal({}), HasSubstr("\nCommands:\n"));
  EXPECT_THAT(refusal({"ckpt"}), HasSubstr("ckpt ls"));
  EXPECT_THAT(refusal({"trian"}), HasSubstr("did you mean \"train\"?"));
  EXPECT_THAT(refusal({"ckpt", "verfy"}), HasSubstr("did you mean \"ckpt verify\"?"));
  EXPECT_THAT(refusal({"ckpt", "ls"}), HasSubstr("usage: cairnn ckpt ls"));
  EXPECT_THAT(refusal({"sample", "--start_text", "To", "be"}), HasSubstr("quotes"));
  EXPECT_THAT(refusal({"train", "--test", "True"}), HasSubstr("write --test alone"));
  EXPECT_THAT(refusal({"ckpt", "ls", "--json", "0", "run"}), HasSubstr("--json=false"));
}

TEST_F(Program, AMessageCannotControlTheTerminal) {
  EXPECT_THAT(refusal({"\x1b[2J"}), HasSubstr("\"\\x1b[2J\""));
  const std::string path = "a\nb" + text::to_utf8(std::u32string{0x202E, 0x9B}) + "\xFF";
  const std::string shown = R"(a\nb\u202e\x9b\xff)";
  EXPECT_THAT(refusal({"ckpt", "show", path}), HasSubstr(shown));
  write(path, prose(2000));
  EXPECT_THAT(train({"--data_file=" + path}).err, HasSubstr(shown + ": 2000 characters"));
}

TEST_F(Program, ARepeatedDataFileIsDroppedWithAWarning) {
  write("second.txt", prose(2000));
  EXPECT_THAT(train({"--data_file=corpus.txt", "--data_file=second.txt"}).err,
              AllOf(HasSubstr("warning: --data_file is given more than once, so the last counts: "
                              "\"second.txt\", and not \"corpus.txt\""),
                    HasSubstr("second.txt: 2000 characters")));
}

}  // namespace
}  // namespace cairnn::testing
