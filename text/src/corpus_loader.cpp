// Reads files into a Corpus. However its text was saved or divided among files, the same
// characters give the same codes and the same fingerprint.

#include <algorithm>
#include <utility>

#define XXH_INLINE_ALL
#define XXH_NO_INLINE_HINTS 1  // forced inlining does not compile at -Og
#include <xxhash.h>

#include "cairnn/core/phrase.h"
#include "cairnn/text/corpus.h"

namespace cairnn::text {

/// Numbers characters as they are met. ASCII comes first, since it must pack into one byte.
class CodeBook {
 public:
  static constexpr std::int32_t kNew = -1;
  static constexpr std::int32_t kSkipped = -2;

  std::int32_t find(char32_t symbol) const {
    return symbol < codes_.size() ? codes_[symbol] : kNew;
  }

  std::int32_t add(char32_t symbol) {
    met_ += symbol;
    return set(symbol, symbol < kAscii ? static_cast<std::int32_t>(symbol) : next_code_++);
  }

  std::int32_t set(char32_t symbol, std::int32_t code) {
    if (symbol >= codes_.size()) codes_.resize(symbol + 1, kNew);
    return codes_[symbol] = code;
  }

  const std::u32string& met() const { return met_; }

  std::vector<std::int32_t> ids_by_code(const Vocabulary& vocabulary) const {
    std::vector<std::int32_t> ids(next_code_);
    for (const char32_t symbol : met_) ids[find(symbol)] = vocabulary.find(symbol).value();
    return ids;
  }

 private:
  static constexpr std::int32_t kAscii = 128;
  std::vector<std::int32_t> codes_;
  std::u32string met_;
  std::int32_t next_code_ = kAscii;
};

class CorpusLoader {
 public:
  explicit CorpusLoader(const CorpusOptions& options)
      : options_(options),
        known_(options.vocabulary ? *options.vocabulary
                                  : Vocabulary({}, unit_of(options.format.encoding))) {
    if (const Unit unit = unit_of(options.format.encoding); known_.unit() != unit) {
      throw InputError(spelled(
          unit == Unit::byte ? "the model reads characters, not raw bytes; drop `encoding` bytes"
                             : "the model reads raw bytes; use `encoding` bytes"));
    }
    if (options.examples != Examples::none) end_code_ = book_.add(kEndOfExample);
    XXH3_64bits_reset(&hash_);
  }

  void add_part(const Files& files) {
    Corpus::Part part{{corpus_.size()}, {std::ssize(corpus_.ends_.low_bits)}};
    if (!files.empty() && !corpus_.parts_.empty()) {
      const auto mark = static_cast<char32_t>(kEndOfExample + corpus_.parts_.size());
      XXH3_64bits_update(&hash_, &mark, sizeof mark);
    }
    room_ = options_.max_characters;
    last_ = U'\n';
    const std::int64_t skipped_before = corpus_.skipped_;
    for (const std::filesystem::path& file : files) {
      if (room_ > 0) add_file(file);
    }
    part.text.size = corpus_.size() - part.text.begin;
    part.examples.size = std::ssize(corpus_.ends_.low_bits) - part.examples.begin;
    corpus_.parts_.push_back(part);
    if (files.empty() || part.text.size > part.examples.size) return;
    throw InputError(phrase("{}{} {}; give {}a file that holds text", name_,
                            files.size() > 1 ? ", like each file before it," : "",
                            corpus_.skipped_ > skipped_before
                                ? "has no character of the model's vocabulary"
                                : "is empty",
                            corpus_.parts_.size() == 1 ? spelled("`data_file` ") : ""));
  }

  Corpus finish() && {
    corpus_.codes_.finish();
    corpus_.vocabulary_ = known_.grown(book_.met());
    corpus_.id_of_code_ = book_.ids_by_code(corpus_.vocabulary_);
    corpus_.fingerprint_ = fmt::format("{:016x}", XXH3_64bits_digest(&hash_));
    return std::move(corpus_);
  }

 private:
  void add_file(const std::filesystem::path& file) {
    TextReader reader(file, options_.format);
    name_ = reader.name();
    bool is_first = true;
    for (std::u32string_view piece; room_ > 0; is_first = false) {
      piece = reader.next().substr(0, room_);
      if (piece.empty()) break;
      room_ -= std::ssize(piece);
      line_ = reader.first_line();
      if (options_.examples == Examples::none) {
        if (is_first) end_line();
        add_text(piece);
      } else {
        add_to_examples(piece);
      }
    }
    if (options_.examples == Examples::files) end_line();
    if (options_.examples != Examples::none &&
        (last_ != U'\n' || has_example() || !blanks_.empty()))
      end_example();
  }

  void add_to_examples(std::u32string_view piece) {
    for (;; ++line_) {
      const std::size_t end = options_.examples == Examples::lines ? piece.find(U'\n') : piece.npos;
      const std::u32string_view text = piece.substr(0, end);
      if (!has_example() && text.find_first_not_of(U" \t\r\n") == text.npos) {
        blanks_ += text;
      } else {
        add_text(std::exchange(blanks_, {}));
        add_text(text);
      }
      if (end == piece.npos) return;
      end_example();
      piece.remove_prefix(end + 1);
    }
  }

  bool has_example() const { return corpus_.size() > corpus_.ends_.last; }

  void end_line() {
    if (last_ != U'\n' && !options_.format.keep_newlines) add_text(U"\n");
  }

  void end_example() {
    last_ = U'\n';
    blanks_.clear();
    if (!has_example() && !options_.keep_empty_lines) return;
    XXH3_64bits_update(&hash_, &kEndOfExample, sizeof kEndOfExample);
    corpus_.codes_.push_back(end_code_);
    corpus_.ends_.push_back(corpus_.size());
  }

  void add_text(std::u32string_view piece) {
    if (piece.empty()) return;
    last_ = piece.back();
    XXH3_64bits_update(&hash_, piece.data(), piece.size() * sizeof(char32_t));
    for (const char32_t& symbol : piece) {
      std::int32_t code = book_.find(symbol);
      if (code == CodeBook::kNew)
        code = admit(symbol, line_ + std::count(piece.data(), &symbol, U'\n'));
      if (code == CodeBook::kSkipped) {
        ++corpus_.skipped_;
      } else {
        corpus_.codes_.push_back(code);
      }
    }
  }

  std::int32_t admit(char32_t symbol, std::int64_t line) {
    if (options_.grow || options_.vocabulary == nullptr || known_.find(symbol))
      return book_.add(symbol);
    if (options_.unknown == Unknown::skip) return book_.set(symbol, CodeBook::kSkipped);
    const std::string_view cause = symbol == '1' ? former_misreading(options_.format.encoding) : "";
    throw InputError(phrase(
        "{}, line {}: {} is not in the model's vocabulary{}; remove it, or add `unknown` skip",
        name_, line, known_.describe(symbol),
        cause.empty()
            ? ""
            : phrase(" ({}; a run that starts from this one with `init_model` learns them)",
                     cause)));
  }

  const CorpusOptions& options_;
  Vocabulary known_;
  Corpus corpus_;
  CodeBook book_;
  std::int32_t end_code_ = 0;
  XXH3_state_t hash_{};
  std::int64_t room_ = 0;  // the characters that this part may still take
  char32_t last_ = U'\n';
  // An example of nothing but white space counts as empty, so its first waits for other text.
  std::u32string blanks_;
  std::string name_;  // of the file at hand
  std::int64_t line_ = 1;
};

Corpus Corpus::load(const std::filesystem::path& path, const CorpusOptions& options) {
  return load_parts({{path}}, options);
}

Corpus Corpus::load_parts(const std::vector<Files>& parts, const CorpusOptions& options) {
  CorpusLoader loader(options);
  for (const Files& files : parts) loader.add_part(files);
  return std::move(loader).finish();
}

}  // namespace cairnn::text
