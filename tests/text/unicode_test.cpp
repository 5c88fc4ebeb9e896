#include "cairnn/text/printable.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include "cairnn/text/unicode.h"

namespace cairnn::text {
namespace {

TEST(Printable, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("é\x1B[2J\r\n\t\x7F\xC2\x9B\xFF"), R"(é\x1b[2J\r\n\t\x7f\x9b\xff)");
}

/// Unicode's Bidi_Control property, and its two separators.
constexpr char32_t kReorderOrBreak[] = {0x061C, 0x200E, 0x200F, 0x202A, 0x202B, 0x202C, 0x202D,
                                        0x202E, 0x2066, 0x2067, 0x2068, 0x2069, 0x2028, 0x2029};

TEST(Printable, EscapesWhatReordersOrBreaksALine) {
  EXPECT_EQ(
      printable(to_utf8({kReorderOrBreak, std::size(kReorderOrBreak)})),
      R"(\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\u2028\u2029)");
}

TEST(Printable, LeavesTextOfAnyScriptAndLengthAlone) {
  std::string text;
  for (int i = 0; i < 100; ++i) text += "C:\\dir שלום می\u200Cخواهم 中文 👩\u200D🔬.";
  EXPECT_EQ(printable(text), text);
}

TEST(Printable, EscapesEachByteThatIsNotUtf8) {
  EXPECT_EQ(printable("\xED\xA0\x80é\xF4\x90\x80\x80z\xE2\x82"),
            R"(\xed\xa0\x80é\xf4\x90\x80\x80z\xe2\x82)");
}

TEST(Printable, JsonKeepsItsValueAndItsLines) {
  const nlohmann::json value = {"é\n\x7F\xC2\x9B" + to_utf8({kReorderOrBreak + 7, 1})};
  const std::string shown = printable_json(value.dump(1));
  EXPECT_EQ(shown, "[\n \"é\\n\\u007f\\u009b\\u202e\"\n]");
  EXPECT_EQ(nlohmann::json::parse(shown), value);
}

}  // namespace
}  // namespace cairnn::text
