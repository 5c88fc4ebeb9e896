#include "cairnn/text/text_reader.h"

#include <gmock/gmock.h>

#include "support/files.h"
#include "support/refusal.h"

namespace cairnn::text {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;

std::string decoded(std::string_view bytes, const TextFormat& format = {}) {
  const testing::TempDir dir;
  testing::write_file(dir / "corpus.txt", bytes);
  return read_small_text(dir / "corpus.txt", format);
}

std::string decoding_refusal(std::string_view bytes, const TextFormat& format = {}) {
  return testing::input_refusal([&] { decoded(bytes, format); });
}

TEST(Encodings, OtherNamesAreRefusedWithSuggestions) {
  for (const char* name : {"", "utf-9", "base64", "utf_8 utf8", "ANSI"}) {
    EXPECT_THAT(decoding_refusal("a", {name}), AllOf(HasSubstr("`encoding`"), HasSubstr("cp1252")));
  }
}

TEST(TextReader, AByteOrderMarkChoosesTheEncodingAndIsDropped) {
  for (const char* encoding : {"utf-8", "utf-8-sig", "utf-16", "cp1252"}) {
    for (const std::string& bytes :
         {"\xEF\xBB\xBFz\xC3\xA9"s, "\xFF\xFEz\0\xE9\0"s, "\xFE\xFF\0z\0\xE9"s,
          "\xFF\xFE\0\0z\0\0\0\xE9\0\0\0"s, "\0\0\xFE\xFF\0\0\0z\0\0\0\xE9"s}) {
      EXPECT_EQ(decoded(bytes, {encoding}), "zé") << encoding;
    }
  }
}

TEST(TextReader, LineEndsBecomeLineFeedsUnlessKept) {
  EXPECT_EQ(decoded("a\r\nb\rc\n\r\r\n\nd\r"), "a\nb\nc\n\n\n\nd\n");
  EXPECT_EQ(decoded("a\r\nb\r", {.keep_newlines = true}), "a\r\nb\r");
}

TEST(TextReader, SequencesMayStraddleTwoReads) {
  for (std::size_t lead = 65530; lead <= 65536; ++lead) {
    const std::string filler(lead, 'x');
    EXPECT_EQ(decoded(filler + "😀\r\n").substr(lead), "😀\n");
    EXPECT_EQ(decoded(filler + "\xD6\xD0\xCE\xC4\r\n", {"gbk"}).substr(lead), "中文\n");
    EXPECT_EQ(decoded(filler + "\x1B$BF|K\\\x1B(Bz", {"iso2022_jp"}).substr(lead), "日本z");
  }
}

TEST(TextReader, AWindowsApostropheIsPlacedAndExplained) {
  EXPECT_THAT(
      decoding_refusal("one\r\ntwo\rdon\x92t stop"),
      AllOf(HasSubstr("corpus.txt, line 3, byte offset 12: 0x92"), HasSubstr("`encoding` cp1252")));
  EXPECT_THAT(decoding_refusal(std::string(100000, '\n') + "\x92"),
              HasSubstr("line 100001, byte offset 100000"));
  EXPECT_EQ(decoded("don\x92t", {"cp1252"}), "don’t");
}

TEST(TextReader, MalformedUtf8IsRefused) {
  for (const char* bytes : {"\xC0\xAF", "\xE0\x80\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\x80",
                            "\xF8\x88\x80\x80\x80", "\xE2\x82z"}) {
    EXPECT_THAT(decoding_refusal("é\n😀"s + bytes + "z"), HasSubstr("line 2, byte offset 7"));
    EXPECT_THAT(decoding_refusal("ab"s + bytes), HasSubstr("byte offset 2"));
  }
}

TEST(TextReader, AFileCutInsideACharacterSaysSo) {
  EXPECT_THAT(decoding_refusal("é\xE2\x82"), HasSubstr("cut off"));
  EXPECT_THAT(decoding_refusal("\xFF\xFEz\0z"s),
              AllOf(HasSubstr("offset 4"), HasSubstr("cut off")));
}

TEST(TextReader, AnUndefinedByteOfACodePageIsRefused) {
  EXPECT_THAT(decoding_refusal("ab\x81", {"cp1252"}), HasSubstr("0x81 is not valid cp1252"));
}

TEST(TextReader, WideTextWithoutAMarkGetsItsEncodingNamed) {
  EXPECT_THAT(decoding_refusal("t\0e\0x\0t\0"s), HasSubstr("`encoding` utf-16-le"));
  EXPECT_THAT(decoding_refusal("\0t\0e\0x\0t"s), HasSubstr("`encoding` utf-16-be"));
  EXPECT_THAT(decoding_refusal("t\0\0\0e\0\0\0"s), HasSubstr("`encoding` utf-32-le"));
  EXPECT_THAT(decoding_refusal("\0\0\0t\0\0\0e"s), HasSubstr("`encoding` utf-32-be"));
}

TEST(TextReader, FilesThatAreNotTextAreNamedForWhatTheyAre) {
  EXPECT_THAT(decoding_refusal("\x1F\x8B\x08\0rest"s), HasSubstr("gzip"));
  EXPECT_THAT(decoding_refusal("%PDF-1.7\n", {"latin-1"}), HasSubstr("PDF"));
  EXPECT_THAT(decoding_refusal("PK\x03\x04rest"), HasSubstr("zip"));
  EXPECT_THAT(decoding_refusal(std::string(64, '\0')), HasSubstr("not text"));
}

TEST(TextReader, AFolderOrAMissingFileIsRefusedByName) {
  const testing::TempDir dir;
  EXPECT_THAT(testing::input_refusal([&] { read_small_text(dir.path()); }), HasSubstr("a folder"));
  EXPECT_THAT(testing::input_refusal([&] { read_small_text(dir / "absent"); }),
              HasSubstr("absent: No such file"));
}

}  // namespace
}  // namespace cairnn::text
