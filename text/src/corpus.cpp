#include "cairnn/text/corpus.h"

#include <algorithm>
#include <stdexcept>

#define XXH_INLINE_ALL
#define XXH_NO_INLINE_HINTS 1  // forced inlining does not compile at -Og
#include <xxhash.h>

#include "cairnn/core/phrase.h"

namespace cairnn::text {
namespace {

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

}  // namespace

Corpus Corpus::load(const std::filesystem::path& path, const CorpusOptions& options) {
  TextReader reader(path, options.format);
  const Unit unit = unit_of(options.format.encoding);
  const Vocabulary known = options.vocabulary ? *options.vocabulary : Vocabulary({}, unit);
  if (known.unit() != unit) {
    throw InputError(spelled(
        unit == Unit::byte ? "the model reads characters, not raw bytes; drop `encoding` bytes"
                           : "the model reads raw bytes; use `encoding` bytes"));
  }
  const bool grow = options.grow || options.vocabulary == nullptr;

  Corpus corpus;
  CodeBook book;
  XXH3_state_t hash{};
  XXH3_64bits_reset(&hash);
  while (corpus.size() < options.max_characters) {
    const std::u32string_view piece =
        reader.next().substr(0, options.max_characters - corpus.size());
    if (piece.empty()) break;
    XXH3_64bits_update(&hash, piece.data(), piece.size() * sizeof(char32_t));
    for (const char32_t& symbol : piece) {
      std::int32_t code = book.find(symbol);
      if (code == CodeBook::kNew) {
        if (grow || known.find(symbol)) {
          code = book.add(symbol);
        } else if (options.unknown == Unknown::skip) {
          code = book.set(symbol, CodeBook::kSkipped);
        } else {
          const std::string_view cause =
              symbol == '1' ? former_misreading(options.format.encoding) : "";
          throw InputError(phrase(
              "{}, line {}: {} is not in the model's vocabulary{}; remove it, or add `unknown` "
              "skip",
              reader.name(), reader.first_line() + std::count(piece.data(), &symbol, U'\n'),
              known.describe(symbol),
              cause.empty()
                  ? ""
                  : phrase(" ({}; a run that starts from this one with `init_model` learns them)",
                           cause)));
        }
      }
      if (code == CodeBook::kSkipped) {
        ++corpus.skipped_;
      } else {
        corpus.codes_.push_back(code);
      }
    }
  }
  if (corpus.size() == 0) {
    throw InputError(
        phrase("{} {}; give `data_file` a file that holds text", reader.name(),
               corpus.skipped_ == 0 ? "is empty" : "has no character of the model's vocabulary"));
  }
  corpus.codes_.finish();
  corpus.vocabulary_ = known.grown(book.met());
  corpus.id_of_code_ = book.ids_by_code(corpus.vocabulary_);
  corpus.fingerprint_ = fmt::format("{:016x}", XXH3_64bits_digest(&hash));
  return corpus;
}

void Corpus::read(std::int64_t position, std::span<std::int32_t> ids) const {
  if (position < 0 || static_cast<std::int64_t>(ids.size()) > size() - position) {
    throw std::out_of_range(fmt::format("Corpus::read: {} characters at {}, in a text of {}",
                                        ids.size(), position, size()));
  }
  codes_.read(position, ids);
  for (std::int32_t& id : ids) id = id_of_code_[id];
}

Splits split_corpus(std::int64_t size, double train_frac, double valid_frac) {
  const auto share = [&](double fraction) {
    return static_cast<std::int64_t>(fraction * static_cast<double>(size));
  };
  const std::int64_t train = std::min(share(train_frac), size);
  const std::int64_t valid = std::min(share(valid_frac), size - train);
  return {{0, train}, {train, valid}, {train + valid, size - train - valid}};
}

}  // namespace cairnn::text
