#include "cairnn/text/vocabulary.h"

#include <gmock/gmock.h>

#include "support/files.h"
#include "support/refusal.h"

namespace cairnn::text {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Vocabulary, ReadsEachUsualFormOfJson) {
  for (const char* json :
       {R"({"a": 2, "\ud83d\ude00": 0, "\n": 1})", R"({"1": "\n", "2": "a", "0": "😀"})",
        R"(["😀", "\n", "a"])", R"("😀\na")"}) {
    EXPECT_EQ(Vocabulary::from_json(json, "v.json").symbols(), U"😀\na") << json;
  }
}

TEST(Vocabulary, WritesAsciiJsonThatItReadsBack) {
  const Vocabulary vocabulary(U"z\"\0é😀"s);
  EXPECT_EQ(vocabulary.to_json(), R"({
  "z": 0,
  "\"": 1,
  "\u0000": 2,
  "\u00e9": 3,
  "\ud83d\ude00": 4
}
)");
  EXPECT_EQ(Vocabulary::from_json(vocabulary.to_json(), "v.json"), vocabulary);
}

TEST(Vocabulary, MalformedFilesAreRefusedWithTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"a": 0, "b": 2})", "'b' (U+0062) is not from 0 to 1"},
      {R"({"a": -1})", "is not from 0"},
      {R"({"a": 0, "b": 0})", "used twice"},
      {R"({"<unk>": 0})", "not one character"},
      {R"(["a", "a"])", "two ids"},
      {"{}", "no characters"},
      {R"({"a": 0)", "not valid JSON"},
      {std::string(100000, '['), "nested too deeply"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(testing::input_refusal([&] { Vocabulary::from_json(bad.first, "v.json"); }),
                AllOf(HasSubstr("v.json"), HasSubstr(bad.second)));
  }
}

TEST(Vocabulary, LoadsAFileInTheEncodingOfItsRun) {
  const testing::TempDir dir;
  testing::write_file(dir / "vocab.json", "{\"\x92\": 0}");
  EXPECT_EQ(Vocabulary::load(dir / "vocab.json", "cp1252").symbols(), U"’");
  testing::write_file(dir / "vocab.json", "{\"a\": 0}");
  EXPECT_EQ(Vocabulary::load(dir / "vocab.json", "utf-16").symbols(), U"a");
}

TEST(Vocabulary, AnUnknownIdIsRefused) {
  for (const std::int32_t id : {-1, 2})
    EXPECT_THROW(Vocabulary(U"ab").decode({&id, 1}), InputError);
}

TEST(Vocabulary, GrowthKeepsKnownIds) {
  EXPECT_EQ(Vocabulary(U"zb").grown(U"cbac").symbols(), U"zbac");
}

TEST(Vocabulary, AnUnknownCharacterIsNamedOrSkipped) {
  const Vocabulary vocabulary(U"aβ");
  EXPECT_THAT(testing::input_refusal([&] { vocabulary.encode("βéa", "--start_text"); }),
              AllOf(HasSubstr("--start_text has 'é' (U+00E9)"), HasSubstr("`unknown` skip")));
  EXPECT_THAT(vocabulary.encode("βéa", "--start_text", Unknown::skip), ElementsAre(1, 0));
  EXPECT_THAT(testing::input_refusal([&] { vocabulary.encode("\xE9", "--start_text"); }),
              HasSubstr("not UTF-8"));
}

TEST(Vocabulary, BytesPassThroughUnchanged) {
  const Vocabulary bytes(U"\xA9\xC3\xFF", Unit::byte);
  const std::vector<std::int32_t> ids = bytes.encode("é\xFF", "--start_text");
  EXPECT_THAT(ids, ElementsAre(1, 0, 2));
  EXPECT_EQ(bytes.decode(ids), "é\xFF");
}

}  // namespace
}  // namespace cairnn::text
