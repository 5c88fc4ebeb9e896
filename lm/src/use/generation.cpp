// Samples in batches. Each draw's random number is a function of the seed, the sample's number and
// the draws before it, so no sample depends on another.

#include <algorithm>

#include "cairnn/core/phrase.h"
#include "cairnn/text/detokenizer.h"
#include "cairnn/text/subwords.h"
#include "cairnn/text/unicode.h"
#include "graph/mix.h"
#include "model/char_model.h"
#include "use/chooser.h"
#include "use/prefix_walk.h"

namespace cairnn::lm {
namespace {

constexpr std::int64_t kDefaultLength = 100;
constexpr std::int64_t kDefaultExampleLength = 10'000;

/// A prompt, as the model reads it.
struct Opening {
  std::vector<std::int32_t> ids;
  /// Its last bytes, which `ids` leave out, and with which the first draw must begin. A prompt may
  /// end inside what would be one subword, and the model has never seen that divided.
  std::string owed;
};

class Generation final : public Sequences {
 public:
  Generation(const Language& language, std::span<const Prompt> prompts,
             const GenerationOptions& options)
      : language_(language),
        vocabulary_(language.vocabulary),
        options_(options),
        length_(options.length.value_or(language.has_examples() ? kDefaultExampleLength
                                                                : kDefaultLength)),
        end_(language.has_examples() ? language.end() : -1),
        zeros_(vocabulary_.size()) {
    for (std::int32_t id = 0; id < vocabulary_.size(); ++id) {
      spellings_.push_back(text::spelling(vocabulary_, id));
      is_text_.push_back(is_text(id));
    }
    for (const std::string& stop : options.stop)
      longest_stop_ = std::max(longest_stop_, stop.size());
    samples_.reserve(prompts.size());
    for (const Prompt& prompt : prompts) {
      const bool is_repeat = !samples_.empty() && samples_.back().text == prompt.text;
      samples_.push_back({.opening = is_repeat ? samples_.back().opening : open(prompt.text),
                          .key = mix(options.sampling.seed, prompt.number),
                          .prompt_bytes = prompt.text.size(),
                          .text = prompt.text,
                          .detokenizer = text::Detokenizer(vocabulary_, prompt.text)});
    }
  }

  std::int64_t count() const override { return std::ssize(samples_); }

  std::int32_t first_token(std::int64_t sequence) override {
    if (length_ == 0) return kDone;
    Sample& sample = samples_[sequence];
    // With nothing read yet, all ids are equally likely.
    return sample.opening->ids.empty() ? draw(sample, {.logits = zeros_}) : sample.opening->ids[0];
  }

  std::int32_t next_token(std::int64_t sequence, std::int64_t read,
                          const Forecast& forecast) override {
    Sample& sample = samples_[sequence];
    const std::vector<std::int32_t>& given = sample.opening->ids;
    return read < std::ssize(given) ? given[read] : draw(sample, forecast);
  }

  /// What no stop can take back.
  std::string_view settled_text_of_first() const {
    const Sample& first = samples_.front();
    if (first.is_done) return first.text;
    const std::size_t doubtful = std::min(longest_stop_, first.text.size() - first.prompt_bytes);
    return std::string_view(first.text).substr(0, first.text.size() - doubtful);
  }

  std::vector<std::string> take_texts() {
    std::vector<std::string> texts;
    texts.reserve(samples_.size());
    for (Sample& sample : samples_) texts.push_back(std::move(sample.text));
    return texts;
  }

 private:
  struct Sample {
    std::shared_ptr<const Opening> opening;
    std::uint64_t key = 0;
    std::uint64_t drawn = 0;
    std::size_t prompt_bytes = 0;
    std::string text;
    std::int64_t characters = 0;  // after the prompt
    text::Detokenizer detokenizer;
    bool is_done = false;
  };

  /// Whether a text could hold it. Training never asks for the others, but leaves them some chance.
  bool is_text(std::int32_t id) const {
    const text::Subwords* subwords = text::Subwords::of(vocabulary_);
    const std::string& spelled = spellings_[id];
    if (language_.examples == text::Examples::lines &&
        spelled.find_first_of("\r\n") != spelled.npos)
      return false;
    if (subwords == nullptr) return id != vocabulary_.end_of_example();
    return id == subwords->line_break() ||
           (!spelled.empty() && id != subwords->unknown() && id != subwords->end());
  }

  std::shared_ptr<const Opening> open(const std::string& prompt) const {
    Opening opening{vocabulary_.encode(prompt, "the prompt")};
    std::vector<std::int32_t>& ids = opening.ids;
    if (end_ >= 0) ids.insert(ids.begin(), end_);
    if (!vocabulary_.subword_model().empty() && ids.size() > 1) {
      const std::string& last = spellings_[ids.back()];
      const bool ends_blank = prompt.ends_with(' ') || prompt.ends_with('\t');
      if (ends_blank && !prompt.ends_with(last)) {
        opening.owed = " ";  // the tokenizer has dropped it
      } else if (is_text_[ids.back()]) {
        opening.owed = last;
        ids.pop_back();
      }
    }
    return std::make_shared<const Opening>(std::move(opening));
  }

  /// Among the ids that `allows`.
  std::int32_t choose_among(const Forecast& forecast, double uniform, const auto& allows) const {
    std::vector<std::int32_t> ids;
    std::vector<float> logits;
    for (std::int32_t id = 0; id < vocabulary_.size(); ++id) {
      if (!allows(id)) continue;
      ids.push_back(id);
      logits.push_back(forecast.logits[id]);
    }
    if (ids.empty())
      throw InputError("the model's vocabulary has nothing that can follow the prompt");
    return ids[choose_id(logits, options_.sampling, uniform)];
  }

  std::int32_t draw(Sample& sample, const Forecast& forecast) {
    const std::string_view owed = sample.drawn == 0 ? sample.opening->owed : std::string_view();
    const auto allows = [&](std::int32_t id) {
      // No example is empty.
      return id == end_ ? owed.empty() && !sample.text.empty()
                        : is_text_[id] && spellings_[id].starts_with(owed);
    };
    const auto uniform = [&] { return unit_interval(mix(sample.key, sample.drawn++)); };
    std::int32_t id = choose_id(forecast, options_.sampling, uniform());
    // Drawing again gives the allowed ids their chances in proportion, and is seldom needed.
    if (!allows(id)) id = choose_among(forecast, uniform(), allows);
    const std::size_t before = sample.text.size();
    if (id == end_) {
      sample.detokenizer.finish(sample.text);
    } else {
      sample.detokenizer.append(std::string_view(spellings_[id]).substr(owed.size()), sample.text);
    }
    sample.is_done = has_ended(sample, before) || id == end_;
    return sample.is_done ? kDone : id;
  }

  /// Cuts the text where it ends, if that is after its first `before` bytes.
  bool has_ended(Sample& sample, std::size_t before) const {
    std::string& text = sample.text;
    const std::string_view added = std::string_view(text).substr(before);
    sample.characters +=
        vocabulary_.unit() == text::Unit::byte ? std::ssize(added) : text::count_characters(added);
    for (; sample.characters > length_; text.pop_back()) {
      if (!text::continues_character(text.back())) --sample.characters;
    }
    const std::size_t from = std::max(sample.prompt_bytes + longest_stop_, before) - longest_stop_;
    std::size_t first_stop = text.npos;
    for (const std::string& stop : options_.stop)
      first_stop = std::min(first_stop, text.find(stop, from));
    if (first_stop != text.npos) text.resize(first_stop);
    return first_stop != text.npos || sample.characters == length_;
  }

  const Language& language_;
  const text::Vocabulary& vocabulary_;
  const GenerationOptions& options_;
  std::int64_t length_;
  std::int32_t end_;  // -1 without examples
  std::size_t longest_stop_ = 0;
  std::vector<std::string> spellings_;
  std::vector<bool> is_text_;
  std::vector<float> zeros_;
  std::vector<Sample> samples_;
};

}  // namespace

std::vector<std::string> generate(const Session& session, std::span<const Prompt> prompts,
                                  const GenerationOptions& options,
                                  const std::function<void(std::string_view)>& after_batch) {
  check_sampling(options.sampling);
  if (options.length && *options.length < 0)
    throw InputError(spelled("`length` must be at least 0"));
  if (std::ranges::count(options.stop, "") > 0)
    throw InputError(spelled("`stop` is empty; give it the text at which a sample ends"));
  Generation generation(CharModel::of(session).language(), prompts, options);
  const double temperature = options.sampling.temperature;
  walk_prefixes(session, generation, draws_by_weights(options.sampling) ? temperature : 1, [&] {
    if (after_batch) after_batch(generation.settled_text_of_first());
  });
  return generation.take_texts();
}

}  // namespace cairnn::lm
