// Sampling and scoring in batches, against one sequence at a time.

#include <gmock/gmock.h>

#include <random>

#include "cairnn/backends/backends.h"
#include "cairnn/lm/sample.h"
#include "cairnn/lm/score.h"
#include "graph/mix.h"
#include "model/char_model.h"

namespace cairnn::lm {
namespace {

using Ids = std::vector<std::int32_t>;

class InBatches : public ::testing::Test {
 protected:
  /// A model with random weights that are large enough for its history to matter.
  const Session& make(std::u32string symbols, text::Examples examples = text::Examples::none) {
    vocabulary_ = text::Vocabulary(std::move(symbols));
    session_.reset();
    model_.emplace(ModelShape{Cell::lstm, vocabulary_.size(), 0, 6, 2}, Dropouts(),
                   Language{vocabulary_, examples});
    session_.emplace(*device_, *model_, 1);
    for (const std::string& name : session_->parameter_names()) {
      std::vector<float> values = session_->parameter(name).values;
      for (float& value : values) value *= 4;
      session_->set_parameter(name, values);
    }
    return *session_;
  }

  /// The mean loss of all ids but the first, from a whole pass over them.
  double plain_loss(const Session& session, const Ids& ids) const {
    Predictor predictor(session, std::bind_front(&CharModel::logits, &CharModel::of(session)));
    const std::vector<float> logits = predictor.run({{std::ssize(ids), 1}, ids}).values;
    double sum = 0;
    for (std::size_t t = 0; t + 1 < ids.size(); ++t) {
      const auto row = std::span(logits).subspan(t * vocabulary_.size(), vocabulary_.size());
      double total = 0;
      for (const float logit : row) total += std::exp(logit);
      sum += std::log(total) - row[ids[t + 1]];
    }
    return sum / static_cast<double>(ids.size() - 1);
  }

  static std::vector<Prompt> numbered(const std::string& text, std::size_t count) {
    std::vector<Prompt> prompts(count);
    for (std::size_t k = 0; k < count; ++k) prompts[k] = {text, k};
    return prompts;
  }

  std::unique_ptr<Device> device_ = open_device("cpu", {.threads = 2});
  text::Vocabulary vocabulary_;
  std::optional<CharModel> model_;
  std::optional<Session> session_;
};

TEST_F(InBatches, EachOfManyLinesScoresAsItWouldAlone) {
  const Session& session =
      make(std::u32string(U"abc") + text::kEndOfExample, text::Examples::lines);
  std::minstd_rand random(1);
  // More than are under way at once, with repeats, shared beginnings, and a few that last long.
  std::vector<Ids> lines(6000);
  for (Ids& line : lines) {
    line.resize(random() % 500 == 0 ? 90 : random() % 12);
    for (std::int32_t& id : line) id = static_cast<std::int32_t>(random() % 3);
  }
  const std::vector<Score> scores = score_lines(session, lines);
  for (std::size_t k = 0; k < lines.size(); ++k) {
    ASSERT_EQ(scores[k].predictions, lines[k].empty() ? 0 : lines[k].size() + 1);
    if (lines[k].empty() || (k % 7 != 0 && lines[k].size() < 90)) continue;
    Ids ids = {3};
    ids.insert(ids.end(), lines[k].begin(), lines[k].end());
    ids.push_back(3);
    ASSERT_NEAR(scores[k].loss, plain_loss(session, ids), 1e-4) << k;
  }
}

TEST_F(InBatches, APlainModelScoresALineBetweenLineBreaksIfItKnowsThem) {
  const std::vector<Ids> lines = {{1, 2, 2}, {1}};
  const Session& with = make(U"\nab");
  EXPECT_NEAR(score_lines(with, lines)[0].loss, plain_loss(with, {0, 1, 2, 2, 0}), 1e-5);
  const Session& without = make(U"zab");
  EXPECT_NEAR(score_lines(without, lines)[0].loss, plain_loss(without, {1, 2, 2}), 1e-5);
  EXPECT_EQ(score_lines(without, lines)[1].predictions, 0);
}

TEST_F(InBatches, ASampleIsThatOfASamplerAlone) {
  const Session& session = make(U"abcdé");
  for (const SamplingOptions& options :
       {SamplingOptions{}, {.temperature = 0.5, .seed = 9}, {.top_k = 2}, {.top_p = 0.8}}) {
    const std::vector<std::string> samples = generate(session, numbered("ab", 4000), {options, 20});
    for (const std::uint64_t number : {0, 1, 63, 64, 3071, 3999}) {
      // A sampler's own number is 0, and the numbers step through the seeds by mix's increment.
      SamplingOptions alone = options;
      alone.seed += number * 0x9e3779b97f4a7c15ULL;
      ASSERT_EQ(mix(alone.seed, 0), mix(options.seed, number));
      Sampler sampler(session, alone);
      Ids ids = vocabulary_.encode("ab");
      sampler.feed(ids);
      while (ids.size() < 22) ids.push_back(sampler.next());
      EXPECT_EQ(samples[number], vocabulary_.decode(ids)) << number;
    }
  }
}

TEST_F(InBatches, ASampleEndsBeforeTheFirstStopThatItGenerates) {
  const Session& session = make(U"abc");
  const std::vector<std::string> whole = generate(session, numbered("cab", 50));
  const std::vector<std::string> cut =
      generate(session, numbered("cab", 50), {.stop = {"bb", "cab"}});
  for (std::size_t k = 0; k < whole.size(); ++k)
    EXPECT_EQ(cut[k],
              whole[k].substr(0, std::min(whole[k].find("bb", 3), whole[k].find("cab", 3))));
  EXPECT_NE(cut, whole);
}

TEST_F(InBatches, ExamplesAreAsLikelyAsTheyScoreAndNeverHoldALineBreak) {
  const Session& session = make(std::u32string(U"ab") + text::kEndOfExample, text::Examples::lines);
  const std::vector<std::string> samples = generate(session, numbered("", 20'000), {.length = 8});
  EXPECT_EQ(std::ranges::count(samples, ""), 0);
  const double not_empty = 1 - std::exp(-plain_loss(session, {2, 2}));
  for (const char* example : {"a", "b", "ab"}) {
    const Score scored = score(session, vocabulary_.encode(example));
    EXPECT_NEAR(static_cast<double>(std::ranges::count(samples, example)) / 20'000,
                std::exp(-scored.loss * static_cast<double>(scored.predictions)) / not_empty, 0.01);
  }
  const Session& tuned = make(std::u32string(U"a\n") + text::kEndOfExample, text::Examples::lines);
  for (const double temperature : {1.0, 1e300}) {
    EXPECT_THAT(generate(tuned, numbered("", 100), {{.temperature = temperature}}),
                ::testing::Each(::testing::MatchesRegex("a+")));
  }
}

}  // namespace
}  // namespace cairnn::lm
