#include "cairnn/text/corpus.h"

#include <gmock/gmock.h>
#include <malloc.h>

#include <random>

#include "cairnn/text/unicode.h"
#include "support/files.h"
#include "support/refusal.h"

namespace cairnn::text {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

Corpus corpus_of(std::string_view bytes, const CorpusOptions& options = {}) {
  const testing::TempDir dir;
  testing::write_file(dir / "corpus.txt", bytes);
  return Corpus::load(dir / "corpus.txt", options);
}

std::vector<std::int32_t> ids_of(const Corpus& corpus) {
  std::vector<std::int32_t> ids(corpus.size());
  corpus.read(0, ids);
  return ids;
}

/// Random letters, of which `percent` in a hundred are from `distinct` code points above ASCII.
std::string mixed_text(int characters, unsigned percent, unsigned distinct) {
  std::minstd_rand random(1);
  std::u32string text;
  for (int i = 0; i < characters; ++i) {
    const char32_t rare = 0x400 + random() % distinct;
    const bool is_surrogate = rare >= 0xD800 && rare <= 0xDFFF;
    text.push_back(random() % 100 < percent && !is_surrogate ? rare : 'a' + random() % 26);
  }
  return to_utf8(text);
}

TEST(Corpus, NumbersItsCharactersInSortedOrder) {
  const Corpus corpus = corpus_of("😀βa\nβé");
  EXPECT_EQ(corpus.vocabulary().symbols(), U"\naéβ😀");
  EXPECT_THAT(ids_of(corpus), ElementsAre(4, 3, 1, 0, 3, 2));
}

TEST(Corpus, AnyStretchReadsBackWhateverTheAlphabet) {
  for (const unsigned distinct : {100U, 5000U, 1000000U}) {
    const std::string text = mixed_text(150000, 60, distinct);
    const Corpus corpus = corpus_of(text);
    const std::vector<std::int32_t> all = ids_of(corpus);
    ASSERT_TRUE(corpus.vocabulary().decode(all) == text) << distinct;
    for (const int position : {1, 63, 64, 65, 65500, 65535, 65536, 131071, 149900}) {
      std::vector<std::int32_t> part(100);
      corpus.read(position, part);
      EXPECT_TRUE(std::equal(part.begin(), part.end(), all.begin() + position)) << position;
    }
  }
}

TEST(Corpus, ReadingPastTheEndThrows) {
  std::vector<std::int32_t> ids(2);
  EXPECT_THROW(corpus_of("abc").read(2, ids), std::out_of_range);
  EXPECT_THROW(corpus_of("abc").read(-1, ids), std::out_of_range);
}

TEST(Corpus, TakesAboutTheMemoryOfItsFile) {
  std::string cyrillic(2000000, '\0');
  for (std::size_t i = 0; i < cyrillic.size(); ++i) cyrillic[i] = static_cast<char>(0xC0 + i % 64);
  const std::pair<std::string, const char*> files[] = {{mixed_text(2000000, 1, 5000), "utf-8"},
                                                       {cyrillic, "cp1251"}};
  const auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  for (const auto& file : files) {
    const std::size_t before = heap();
    const Corpus corpus = corpus_of(file.first, {.format = {file.second}});
    if (heap() == before) GTEST_SKIP() << "a sanitizer has replaced the allocator";
    EXPECT_LT(heap() - before, file.first.size() * 5 / 4) << file.second;
  }
}

TEST(Corpus, TheFingerprintFollowsTheTextAndNotHowItWasSaved) {
  const std::string clean = corpus_of("é\nb").fingerprint();
  const Vocabulary other_ids(U"bx");
  EXPECT_EQ(corpus_of("\xE9\r\nb", {.format = {"cp1252"}}).fingerprint(), clean);
  EXPECT_EQ(corpus_of("é\nb", {.vocabulary = &other_ids}).fingerprint(), clean);
  EXPECT_NE(corpus_of("é\nc").fingerprint(), clean);
}

TEST(Corpus, TheLimitHidesTheRestOfTheFile) {
  const Corpus corpus = corpus_of("βa\r\nz\x92", {.max_characters = 3});
  EXPECT_EQ(corpus.vocabulary().symbols(), U"\naβ");
  EXPECT_EQ(corpus.fingerprint(), corpus_of("βa\n").fingerprint());
}

TEST(Corpus, NewCharactersFollowTheKnownOnes) {
  const Vocabulary known(U"zxb");
  const Corpus corpus = corpus_of("cbaz", {.vocabulary = &known});
  EXPECT_EQ(corpus.vocabulary().symbols(), U"zxbac");
  EXPECT_THAT(ids_of(corpus), ElementsAre(4, 2, 3, 0));
}

TEST(Corpus, AFixedVocabularyRefusesOrSkipsOtherCharacters) {
  const Vocabulary known(U"b\na");
  CorpusOptions options{.vocabulary = &known, .grow = false};
  EXPECT_THAT(testing::input_refusal([&] { corpus_of("a\nb\naé", options); }),
              AllOf(HasSubstr("line 3"), HasSubstr("'é' (U+00E9)")));
  options.unknown = Unknown::skip;
  const Corpus corpus = corpus_of("aébé", options);
  EXPECT_THAT(ids_of(corpus), ElementsAre(2, 0));
  EXPECT_EQ(corpus.skipped(), 2);
  EXPECT_EQ(corpus.vocabulary(), known);
}

TEST(Corpus, BytesKeepsEveryByte) {
  const std::string raw = "\xFF\xFE\0\r\n\x92"s;
  const Corpus corpus = corpus_of(raw, {.format = {"bytes", true}});
  EXPECT_EQ(corpus.vocabulary().decode(ids_of(corpus)), raw);
}

TEST(Corpus, AnEmptyFileIsRefused) {
  for (const char* bytes : {"", "\xEF\xBB\xBF"}) {
    EXPECT_THAT(testing::input_refusal([&] { corpus_of(bytes); }),
                HasSubstr("corpus.txt is empty"));
  }
}

TEST(Splits, RoundDownAndLeaveTheRestForTesting) {
  EXPECT_THAT(
      split_corpus(1115394, 0.9, 0.05),
      FieldsAre(FieldsAre(0, 1003854), FieldsAre(1003854, 55769), FieldsAre(1059623, 55771)));
  EXPECT_EQ(split_corpus(1000, 0.95, 0.05).test.size, 0);
}

TEST(CorpusOfExamples, KeepsWhiteSpaceBesideTextWhereverAReadEnds) {
  const testing::TempDir folder;
  const std::string blanks(70'000, ' ');
  testing::write_file(folder / "lines", blanks + "a \n" + blanks + "\n b\n" + blanks);
  const Corpus corpus = Corpus::load(folder / "lines", {.examples = Examples::lines});
  ASSERT_EQ(corpus.parts().at(0).examples.size, 2);
  EXPECT_EQ(corpus.example(0).size, 70'003);
  EXPECT_EQ(corpus.example(1).size, 3);
  const Corpus all =
      Corpus::load(folder / "lines", {.examples = Examples::lines, .keep_empty_lines = true});
  EXPECT_EQ(all.parts().at(0).examples.size, 4);
}

}  // namespace
}  // namespace cairnn::text
