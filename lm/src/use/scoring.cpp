#include "use/scoring.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "cairnn/text/detokenizer.h"
#include "model/char_model.h"
#include "session/batch_runner.h"
#include "use/prefix_walk.h"

namespace cairnn::lm {
namespace {

std::optional<double> mean_loss(const Session& session, BatchSource& batches,
                                const std::function<bool()>& interrupted) {
  const auto metrics = Evaluator(session, batches, {0, batches.streams()}).finish(interrupted);
  return metrics ? std::optional(metrics->at(kLoss).value()) : std::nullopt;
}

void require_known_ids(const CharModel& model, std::span<const std::int32_t> ids) {
  const std::int64_t count = model.shape().vocab_size;
  if (std::ranges::all_of(ids, [&](std::int32_t id) { return id >= 0 && id < count; })) return;
  throw InputError(fmt::format("the model knows only the ids 0 to {}", count - 1));
}

/// Scores each line between the token that comes before a line and the one that comes after it.
class LineScoring final : public Sequences {
 public:
  using Line = std::vector<std::int32_t>;

  /// `before` and `after` are both there, or both absent.
  LineScoring(std::span<const Line> lines, std::optional<std::int32_t> before,
              std::optional<std::int32_t> after)
      : lines_(lines),
        before_(before),
        after_(after.value_or(kDone)),
        order_(lines.size()),
        sums_(lines.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [&](std::size_t line) -> const Line& { return lines[line]; });
  }

  std::int64_t count() const override { return std::ssize(lines_); }

  std::int32_t first_token(std::int64_t sequence) override {
    const Line& line = lines_[order_[sequence]];
    return predictions(line) == 0 ? kDone : before_.value_or(line[0]);
  }

  std::int32_t next_token(std::int64_t sequence, std::int64_t read,
                          const Forecast& forecast) override {
    const Line& line = lines_[order_[sequence]];
    const std::int64_t at = before_ ? read - 1 : read;
    const std::int32_t target = at < std::ssize(line) ? line[at] : after_;
    sums_[order_[sequence]] +=
        std::log(forecast.total) + (double{forecast.peak} - forecast.logits[target]);
    return read < predictions(line) ? target : kDone;
  }

  std::vector<Score> scores(const text::Vocabulary& vocabulary) const {
    std::vector<Score> all;
    all.reserve(lines_.size());
    for (const Line& line : lines_) {
      const std::int64_t count = predictions(line);
      all.push_back({count > 0 ? sums_[all.size()] / static_cast<double>(count) : std::nan(""),
                     count, count + text::characters_of(vocabulary, line) - std::ssize(line)});
    }
    return all;
  }

 private:
  std::int64_t predictions(const Line& line) const {
    return line.empty() ? 0 : std::ssize(line) + (before_ ? 1 : -1);
  }

  std::span<const Line> lines_;
  std::optional<std::int32_t> before_;
  std::int32_t after_;
  std::vector<std::size_t> order_;  // sorted, so that neighbours share their beginnings
  std::vector<double> sums_;
};

std::vector<Score> score_between(const Session& session, std::span<const LineScoring::Line> lines,
                                 std::optional<std::int32_t> before,
                                 std::optional<std::int32_t> after,
                                 const std::function<void()>& after_batch) {
  const CharModel& model = CharModel::of(session);
  for (const LineScoring::Line& line : lines) require_known_ids(model, line);
  LineScoring scoring(lines, before, after);
  walk_prefixes(session, scoring, 1, after_batch);
  return scoring.scores(model.language().vocabulary);
}

}  // namespace

void NewWarnings::pass_on(const ckpt::Warn& warn) const {
  const std::vector<std::string> warnings = device_.warnings();
  for (std::size_t i = known_; i < warnings.size(); ++i) warn(warnings[i]);
}

std::optional<Score> score_split(const Session& session, const CorpusSplit& split, Pace pace,
                                 const ckpt::Warn& warn, const std::function<bool()>& interrupted) {
  const NewWarnings warnings(SessionState::of(session)->device);
  const std::optional<double> loss = mean_loss(session, *split.scoring_batches(pace), interrupted);
  warnings.pass_on(warn);
  return loss ? std::optional(split.score_of(*loss)) : std::nullopt;
}

Score score(const Session& session, std::span<const std::int32_t> ids,
            const std::function<void()>& after_batch) {
  const CharModel& model = CharModel::of(session);
  const Language& language = model.language();
  if (language.has_examples()) {
    if (ids.empty()) throw InputError("an example to score needs at least 1 character");
    const LineScoring::Line example(ids.begin(), ids.end());
    return score_between(session, {&example, 1}, language.end(), language.end(), after_batch)[0];
  }
  require_known_ids(model, ids);
  data::ScoringBatches batches(data::ids_of(ids), 1);
  const auto interrupted = [&] {
    if (after_batch) after_batch();
    return false;
  };
  return {mean_loss(session, batches, interrupted).value(), std::ssize(ids) - 1,
          text::characters_of(language.vocabulary, ids) -
              text::characters_of(language.vocabulary, ids.first(1))};
}

std::vector<Score> score_lines(const Session& session,
                               std::span<const std::vector<std::int32_t>> lines,
                               const std::function<void()>& after_batch) {
  const Language& language = CharModel::of(session).language();
  std::optional<std::int32_t> line_break;
  for (const std::int32_t id : language.vocabulary.encode("\n", "", text::Unknown::skip))
    line_break = id;
  const std::optional<std::int32_t> before = language.has_examples() ? language.end() : line_break;
  const bool ends_example = language.examples == text::Examples::lines || !line_break;
  return score_between(session, lines, before, ends_example ? before : line_break, after_batch);
}

}  // namespace cairnn::lm
