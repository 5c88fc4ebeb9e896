#include "cli/flags/flags.h"

#include <gmock/gmock.h>

#include "support/refusal.h"

namespace cairnn::cli {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Arguments parsed(std::vector<std::string> words) {
  return {{{"hidden_size", "N", "", "128"}, {"seed", "N"}, {"text", "TEXT"}, json_flag()},
          std::move(words)};
}

std::string parsing_refusal(const std::vector<std::string>& words) {
  return testing::input_refusal([&] { parsed(words); });
}

TEST(Flags, TakeDashesOrUnderscoresAndASpaceOrEquals) {
  EXPECT_EQ(parsed({"--hidden_size", "1"}).integer("hidden_size"), 1);
  EXPECT_EQ(parsed({"--hidden-size", "2"}).integer("hidden_size"), 2);
  EXPECT_EQ(parsed({"--hidden_size=3"}).integer("hidden_size"), 3);
  EXPECT_EQ(parsed({"--hidden_size=3", "--hidden-size=4"}).integer("hidden_size"), 4);
  EXPECT_EQ(parsed({}).integer("hidden_size"), 128);
  EXPECT_FALSE(parsed({}).given("hidden_size"));
}

TEST(Flags, ValuesArriveAsTheyWereTyped) {
  const std::string huge(200000, 'x');
  EXPECT_THAT(parsed({"--text", "a,b=c", "--text=", "--text", "-- \"é\"\n", "--text=--json",
                      "--text=" + huge})
                  .all("text"),
              ElementsAre("a,b=c", "", "-- \"é\"\n", "--json", huge));
  EXPECT_EQ(parsed({"--seed", "-1"}).integer("seed", -1), -1);
}

TEST(Flags, OperandsMayComeAnywhere) {
  const Arguments arguments = parsed({"a", "--json", "b,c", "-", "--", "--d"});
  EXPECT_THAT(arguments.operands(), ElementsAre("a", "b,c", "-", "--d"));
  EXPECT_TRUE(arguments.on("json"));
  EXPECT_FALSE(parsed({"--json=false"}).on("json"));
}

TEST(Flags, ASlipGetsASuggestion) {
  for (const char* slip : {"--hiden_size", "--hidden", "--Hidden-Size=3", "-hidden_size"}) {
    EXPECT_THAT(parsing_refusal({slip}), HasSubstr("did you mean --hidden_size?")) << slip;
  }
  EXPECT_EQ(parsing_refusal({"-seed", "1"}), "unknown flag -seed; did you mean --seed?");
  EXPECT_EQ(parsing_refusal({"--colour"}), "unknown flag --colour; --help lists the flags");
}

TEST(Flags, AMissingValueIsRefused) {
  EXPECT_THAT(parsing_refusal({"--seed"}), StartsWith("--seed needs a value"));
  EXPECT_THAT(parsing_refusal({"--text", "--json"}), StartsWith("--text needs a value"));
}

TEST(Flags, ARepeatedFlagWarnsOfTheValuesThatItLoses) {
  EXPECT_THAT(
      parsed({"--text=a", "--text=b", "--text", "c"}).warnings(),
      ElementsAre(
          R"(--text is given more than once, so the last counts: "c", and not "a" or "b")"));
  EXPECT_THAT(parsed({"--json", "--json=false", "--hidden_size=1", "--hidden-size=2"}).warnings(),
              ElementsAre(StartsWith("--hidden_size"), StartsWith("--json")));
  EXPECT_THAT(parsed({"--seed=1", "--seed=1", "--json", "--json=True"}).warnings(), ElementsAre());
  EXPECT_THAT(Arguments({{.name = "map", .value = "X", .is_list = true}}, {"--map=a", "--map=b"})
                  .warnings(),
              ElementsAre());
}

TEST(Flags, ATruthValueAfterASwitchGetsTheRightSpelling) {
  const auto refusal = [](const std::string& word) {
    return testing::input_refusal([&] { Arguments({json_flag()}, {"--json", word, "run"}, 1); });
  };
  for (const std::string yes : {"True", "true", "TRUE", "1", "yes", "Y", "on", "t"}) {
    EXPECT_THAT(refusal(yes), HasSubstr("write --json alone")) << yes;
    EXPECT_TRUE(parsed({"--json=" + yes}).on("json"));
  }
  for (const std::string no : {"False", "false", "0", "No", "n", "OFF", "f"}) {
    EXPECT_THAT(refusal(no), HasSubstr("write --json=false")) << no;
    EXPECT_FALSE(parsed({"--json=" + no}).on("json"));
  }
  // Where an operand may stand, only a word that is hardly a name is refused.
  EXPECT_THAT(parsing_refusal({"run", "--json", "False"}), HasSubstr("--json=false"));
  EXPECT_THAT(parsed({"--json", "0", "--", "--json", "true"}).operands(),
              ElementsAre("0", "--json", "true"));
}

TEST(Flags, NumbersAreReadStrictly) {
  EXPECT_EQ(parsed({"--seed", "1e6"}).integer("seed"), 1000000);
  EXPECT_EQ(parsed({"--seed", "9223372036854775807"}).integer("seed"), Arguments::kMax);
  EXPECT_EQ(parsed({"--seed", "+.5"}).number("seed"), 0.5);
  for (const char* bad : {"", "12x", "1,5", "0x10", "nan", "inf", "-1", "1e999", "1 2"}) {
    const Arguments arguments = parsed({"--seed", bad});
    EXPECT_THAT(testing::input_refusal([&] { arguments.integer("seed"); }), StartsWith("--seed"));
    EXPECT_THAT(testing::input_refusal([&] { arguments.number("seed"); }), StartsWith("--seed"));
  }
  EXPECT_THROW(parsed({"--seed", "1.5"}).integer("seed"), InputError);
  EXPECT_THROW(parsed({"--seed", "9223372036854775808"}).integer("seed"), InputError);
}

TEST(Flags, SizesTakeBinarySuffixes) {
  EXPECT_EQ(parsed({"--text", "4096"}).size("text"), 4096);
  EXPECT_EQ(parsed({"--text", "64mb"}).size("text"), 64 << 20);
  EXPECT_EQ(parsed({"--text", "1.5GiB"}).size("text"), 3 << 29);
  for (const char* bad : {"0", "G", "b", "-1K", "1X", "nan", "1e30T"}) {
    EXPECT_THROW(parsed({"--text", bad}).size("text"), InputError) << bad;
  }
}

}  // namespace
}  // namespace cairnn::cli
