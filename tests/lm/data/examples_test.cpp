// How examples are divided among the splits, and packed into streams.

#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <set>

#include "data/example_batches.h"
#include "data/split_corpus.h"
#include "support/files.h"
#include "train/state/host_state.h"

namespace cairnn::lm {
namespace {

using Lines = std::multiset<std::string>;

SplitCorpus corpus_of(const std::vector<std::string>& lines, const Fractions& fractions = {}) {
  const testing::TempDir folder;
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  testing::write_file(folder / "lines", text);
  return {text::Corpus::load(folder / "lines", {.examples = text::Examples::lines}), fractions};
}

std::vector<std::string> numbered_lines(int count) {
  std::vector<std::string> lines(count);
  for (int k = 0; k < count; ++k) lines[k] = std::to_string(k) + std::string(k % 5, 'x');
  return lines;
}

/// What each stream predicts in the next `count` batches, or in the rest of the epoch. It checks
/// that each input is the target before it, and that a reset goes with each end that is read.
std::vector<std::string> targets_of(ExampleBatches& batches, const SplitCorpus& corpus,
                                    std::int64_t count = -1) {
  const std::int64_t streams = batches.streams(), size = batches.fields()[0].steps * streams;
  std::vector<std::int32_t> inputs(size), targets(size), resets(size), before(streams, -1);
  std::vector<std::string> texts(streams);
  for (; count != 0 && batches.batches_left() > 0; --count) {
    batches.fill({0, streams},
                 std::array<Tensor, 3>{{{inputs.data()}, {targets.data()}, {resets.data()}}});
    for (std::int64_t k = 0; k < size; ++k) {
      const std::int32_t last = std::exchange(before[k % streams], targets[k]);
      EXPECT_TRUE(last < 0 || inputs[k] == last);
      EXPECT_EQ(resets[k] != 0, inputs[k] == corpus.vocabulary().end_of_example());
      if (targets[k] >= 0) texts[k % streams] += corpus.vocabulary().decode({&targets[k], 1});
    }
  }
  return texts;
}

/// Without a last one that is cut short.
Lines whole_lines(const std::vector<std::string>& texts) {
  Lines lines;
  for (const std::string& text : texts) {
    for (std::size_t begin = 0, end = 0; (end = text.find('\n', begin)) != text.npos;
         begin = end + 1)
      lines.insert(text.substr(begin, end - begin));
  }
  return lines;
}

Lines scored_lines(const SplitCorpus& corpus, const CorpusSplit& split) {
  const auto batches = split.scoring_batches(Pace::fast);
  batches->start_epoch();
  return whole_lines(targets_of(dynamic_cast<ExampleBatches&>(*batches), corpus));
}

TEST(Permutation, HoldsEachNumberOnce) {
  for (const std::int64_t size : {1, 2, 3, 4, 15, 16, 17, 1000}) {
    std::set<std::int64_t> values;
    for (std::int64_t k = 0; k < size; ++k) values.insert(Permutation(size, 7)[k]);
    EXPECT_EQ(values.size(), size);
    EXPECT_EQ(*values.rbegin(), size - 1);
  }
}

TEST(Examples, EachIsInOneSplitAndEachSplitSpansASortedList) {
  const std::vector<std::string> lines = numbered_lines(20'000);
  const SplitCorpus corpus = corpus_of(lines, {0.8, 0.15});
  Lines all = scored_lines(corpus, corpus.train()), valid = scored_lines(corpus, corpus.valid());
  EXPECT_EQ(all.size(), 16'000);
  std::map<int, int> by_tenth;
  for (const std::string& line : valid) ++by_tenth[std::stoi(line) / 2000];
  EXPECT_THAT(by_tenth,
              ::testing::Each(::testing::Pair(
                  ::testing::_, ::testing::AllOf(::testing::Gt(240), ::testing::Lt(360)))));
  EXPECT_EQ(valid.size(), 3000);
  all.merge(valid);
  all.merge(scored_lines(corpus, corpus.test()));
  EXPECT_EQ(all, Lines(lines.begin(), lines.end()));
}

TEST(Examples, ScoringMakesEachPredictionOnceWhateverTheLengths) {
  for (const int count : {1, 2, 7, 70, 700}) {
    for (const int longest : {1, 3000}) {
      std::vector<std::string> lines = numbered_lines(count);
      lines[count / 2] = std::string(longest, 'y');
      const SplitCorpus corpus = corpus_of(lines);
      EXPECT_EQ(scored_lines(corpus, corpus.train()), Lines(lines.begin(), lines.end()));
    }
  }
}

TEST(Examples, AnEpochReadsEachWholeWithNoPaddingAndTheNextHasAnotherOrder) {
  const std::vector<std::string> lines = numbered_lines(500);
  const SplitCorpus corpus = corpus_of(lines);
  ExampleBatches batches(corpus.train(), 10, 7, 0);
  std::vector<std::string> before;
  for (int epoch = 0; epoch < 3; ++epoch) {
    batches.start_epoch();
    const std::int64_t count = batches.batches_left();
    EXPECT_LE(count, corpus.train().size() / 70 + 2);
    const std::vector<std::string> texts = targets_of(batches, corpus);
    EXPECT_THAT(texts, ::testing::Each(::testing::SizeIs(count * 10)));
    const Lines read = whole_lines(texts);
    EXPECT_EQ(std::set(read.begin(), read.end()), std::set(lines.begin(), lines.end()));
    EXPECT_NE(texts, std::exchange(before, texts));
  }
}

TEST(Examples, AFewLongOnesAreSharedAmongTheStreams) {
  std::string letters;
  for (char letter = 'A'; letter <= 'z'; ++letter) letters += std::string(20, letter);
  const SplitCorpus corpus = corpus_of({letters});
  ExampleBatches batches(corpus.train(), 4, 8, 0);
  batches.start_epoch();
  EXPECT_EQ(batches.batches_left(), (letters.size() + 1) / 32 + 1);
  const std::vector<std::string> texts = targets_of(batches, corpus);
  const std::string all = std::accumulate(texts.begin(), texts.end(), std::string());
  for (const char letter : letters) ASSERT_GE(std::ranges::count(all, letter), 20) << letter;
}

TEST(Examples, RestoredIntoMoreStreamsTheEpochStillReadsThemAll) {
  const std::vector<std::string> lines = numbered_lines(500);
  const SplitCorpus corpus = corpus_of(lines);
  ExampleBatches few(corpus.train(), 10, 3, 0), many(corpus.train(), 10, 8, 0);
  few.start_epoch();
  std::vector<std::string> texts = targets_of(few, corpus, 20);
  train::unpack_host_state(many, train::pack_host_state(few));
  EXPECT_LT(many.batches_left(), few.batches_left() * 0.6);
  const std::vector<std::string> rest = targets_of(many, corpus);
  texts.resize(rest.size());
  for (std::size_t k = 0; k < rest.size(); ++k) texts[k] += rest[k];
  const Lines read = whole_lines(texts);
  EXPECT_EQ(std::set(read.begin(), read.end()), std::set(lines.begin(), lines.end()));
}

TEST(TokenizerSample, IsBoundedAndComesFromAllOfTheTrainingSplitAlone) {
  const testing::TempDir folder;
  constexpr std::size_t kShare = 3'000'000;
  std::string text(kShare, 'a');
  for (std::size_t k = 0; k < kShare; ++k) text += "石";
  testing::write_file(folder / "text", text + std::string(kShare / 2, 'c'));
  const std::u32string sample =
      SplitCorpus(text::Corpus::load(folder / "text"), {0.8, 0.1}).tokenizer_sample(1000);
  // That is 4 MB of UTF-8.
  EXPECT_NEAR(std::ranges::count(sample, U'a'), 1e6, 1e4);
  EXPECT_NEAR(std::ranges::count(sample, U'石'), 1e6, 1e4);
  EXPECT_EQ(sample.find(U'c'), sample.npos);
}

}  // namespace
}  // namespace cairnn::lm
