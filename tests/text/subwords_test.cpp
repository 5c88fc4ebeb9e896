#include "cairnn/text/subwords.h"

#include <gmock/gmock.h>
#include <sentencepiece_trainer.h>

#include <random>

#include "cairnn/text/corpus.h"
#include "cairnn/text/unicode.h"
#include "support/files.h"
#include "support/refusal.h"

namespace cairnn::text {
namespace {

using ::testing::HasSubstr;

std::string random_mix(const std::vector<std::string>& parts, int count, unsigned seed = 1) {
  std::minstd_rand random(seed);
  std::string text;
  while (count-- > 0) text += parts[random() % parts.size()];
  return text;
}

std::string english(int words) {
  return random_mix({" the", " stone", " stones", " of", " a", " cairn", ",", ".\n", "\n", "  Then",
                     " weighs", " 42"},
                    words);
}

Vocabulary trained_on(std::string_view text, const SubwordRecipe& recipe) {
  return train_subwords(take_utf8(text), recipe);
}

class EachAlgorithm : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Subwords, EachAlgorithm, ::testing::Values("bpe", "unigram"),
                         [](const auto& each) { return each.param; });

TEST_P(EachAlgorithm, AnyTextComesBackAsItWas) {
  const Vocabulary vocabulary = trained_on(english(3000), {GetParam(), 300});
  const std::vector<std::string> parts = {
      " ",       "  ",     "\t",         "\n",     "\r",     std::string(1, '\0'),
      "\u2581",  "\u2585", "\uFFFD",     "\uFEFF", "\u00A0", "\uFB01",
      "e\u0301", "石",     "\U0001F600", "<unk>",  "</s>",   "<0x0A>",
      "the",     " stone", "Z"};
  for (unsigned seed = 1; seed < 500; ++seed) {
    const std::string text = random_mix(parts, static_cast<int>(seed % 12), seed);
    ASSERT_EQ(vocabulary.decode(vocabulary.encode(text)), text);
  }
}

TEST_P(EachAlgorithm, IdsAreThoseThatSentencePieceGivesTheWholeText) {
  const Vocabulary vocabulary = trained_on(english(3000), {GetParam(), 300});
  sentencepiece::SentencePieceProcessor stock;
  ASSERT_TRUE(stock.LoadFromSerializedProto(vocabulary.subword_model()).ok());
  const std::string text = english(300) + "\tunseen 石 ";
  EXPECT_EQ(vocabulary.encode(text), stock.EncodeAsIds(text));
  EXPECT_LT(vocabulary.encode(text).size(), text.size() / 2);
}

TEST_P(EachAlgorithm, TrainingIsRepeatable) {
  EXPECT_EQ(trained_on(english(3000), {GetParam(), 300}),
            trained_on(english(3000), {GetParam(), 300}));
}

TEST_P(EachAlgorithm, OddSamplesStillGiveALosslessTokenizer) {
  std::u32string thousands;
  for (char32_t symbol = 0x4E00; symbol < 0x5E00; ++symbol) thousands += symbol;
  for (const std::string& sample :
       {std::string("a"), std::string("ab"), std::string("\n\n"), std::string("\t\t"),
        std::string(5000, ' '), std::string(5000, 'x'), to_utf8(thousands)}) {
    for (const std::int64_t pieces : {SubwordRecipe::kFewestPieces, std::int64_t{1000}}) {
      const Vocabulary vocabulary = trained_on(sample, {GetParam(), pieces});
      EXPECT_LE(vocabulary.size(), pieces);
      EXPECT_EQ(vocabulary.decode(vocabulary.encode(sample + " é")), sample + " é");
    }
  }
}

TEST(Subwords, StrayBytesDecodeAsReplacementCharacters) {
  const Vocabulary vocabulary = trained_on(english(300), {"bpe", 300});
  const std::vector<std::int32_t> stone = vocabulary.encode("石");
  const std::int32_t a = vocabulary.encode("a").at(0);
  ASSERT_EQ(stone.size(), 3);
  EXPECT_EQ(vocabulary.decode(std::vector{stone[1], a, stone[0], a, stone[0], stone[1]}),
            "\uFFFDa\uFFFDa\uFFFD");
}

TEST(Subwords, AModelWithSentencePiecesDefaultsKeepsItsIdsAndEndsLinesWithItsEnd) {
  const testing::TempDir folder;
  testing::write_file(folder / "text", english(3000));
  ASSERT_TRUE(sentencepiece::SentencePieceTrainer::Train({{"input", folder / "text"},
                                                          {"model_prefix", folder / "own"},
                                                          {"vocab_size", "30"},
                                                          {"minloglevel", "2"}})
                  .ok());
  sentencepiece::SentencePieceProcessor stock;
  ASSERT_TRUE(stock.Load((folder / "own.model").string()).ok());
  std::vector<std::int32_t> expected = stock.EncodeAsIds("the  stone weighs 42");
  expected.push_back(stock.eos_id());
  for (const int id : stock.EncodeAsIds("of a cairn")) expected.push_back(id);

  const Vocabulary vocabulary = load_subwords(folder / "own.model");
  EXPECT_EQ(vocabulary.encode("the  stone weighs 42\nof a cairn"), expected);
  EXPECT_EQ(vocabulary.decode(expected), "the stone weighs 42\nof a cairn");
  EXPECT_FALSE(Subwords::of(vocabulary)->is_lossless());
  EXPECT_THAT(testing::input_refusal([&] { load_subwords(folder / "own.vocab"); }),
              HasSubstr("own.vocab is not a SentencePiece model"));
}

TEST(Subwords, ALongCorpusIsEncodedAsItsStretchesWouldBe) {
  const std::string text = english(60'000) + random_mix({" the", " stone"}, 40'000);
  const testing::TempDir folder;
  testing::write_file(folder / "text", text);
  const Vocabulary vocabulary = trained_on(english(3000), {"bpe", 300});
  Corpus corpus = Corpus::load(folder / "text");
  std::vector<std::int64_t> cuts = {0, 70'001, corpus.size()};
  corpus.encode(vocabulary, cuts);

  std::vector<std::int32_t> expected = vocabulary.encode(text.substr(0, 70'001));
  EXPECT_EQ(cuts[1], expected.size());
  for (const std::int32_t id : vocabulary.encode(text.substr(70'001))) expected.push_back(id);
  std::vector<std::int32_t> ids(corpus.size());
  corpus.read(0, ids);
  EXPECT_EQ(ids, expected);
  EXPECT_EQ(cuts[2], corpus.size());
}

}  // namespace
}  // namespace cairnn::text
