#include "cairnn/text/corpus.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "cairnn/text/detokenizer.h"
#include "cairnn/text/subwords.h"

namespace cairnn::text {
namespace {

/// The ids in the order of their codes. A code under 128 takes one byte and most others two, so
/// with the shortest subwords first, a text's codes are no longer than the text.
std::vector<std::int32_t> shortest_first(const Subwords& subwords) {
  const auto rank = [&](std::int32_t id) {
    const std::string_view text = subwords.spelling(id);
    const bool is_rare = text.empty() || (text.size() == 1 && (text[0] & 0x80) != 0);
    return std::pair(is_rare ? 2 : text.size(), subwords.is_byte(id) && text != "\n");
  };
  std::vector<std::int32_t> ids(subwords.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, {}, rank);
  return ids;
}

}  // namespace

void Corpus::Ends::push_back(std::int64_t position) {
  first_examples.resize((position >> kLowBits) + 1, std::ssize(low_bits));
  low_bits.push_back(static_cast<std::uint16_t>(position));
  longest = std::max(longest, position - last);
  last = position;
}

std::int64_t Corpus::Ends::operator[](std::int64_t index) const {
  const auto high = std::ranges::upper_bound(first_examples, index) - first_examples.begin() - 1;
  return (high << kLowBits) + low_bits[index];
}

Range Corpus::example(std::int64_t index) const {
  const std::int64_t begin = index == 0 ? 0 : ends_[index - 1];
  return {begin, ends_[index] - begin};
}

void Corpus::read(std::int64_t position, std::span<std::int32_t> ids) const {
  if (position < 0 || static_cast<std::int64_t>(ids.size()) > size() - position) {
    throw std::out_of_range(fmt::format("Corpus::read: {} characters at {}, in a text of {}",
                                        ids.size(), position, size()));
  }
  codes_.read(position, ids);
  for (std::int32_t& id : ids) id = id_of_code_[id];
}

void Corpus::encode(const Vocabulary& subwords, std::span<std::int64_t> cuts) {
  constexpr std::int64_t kChunk = 1 << 16;
  const Subwords& model = *Subwords::of(subwords);
  std::vector<std::string> characters(vocabulary_.size());
  for (std::int32_t id = 0; id < vocabulary_.size(); ++id)
    characters[id] = spelling(vocabulary_, id);
  const std::int32_t old_end = vocabulary_.end_of_example().value_or(-1);
  const std::vector<std::int32_t> id_of_code = shortest_first(model);
  std::vector<std::int32_t> code_of_id(id_of_code.size());
  for (std::int32_t code = 0; code < model.size(); ++code) code_of_id[id_of_code[code]] = code;

  PackedCodes codes;
  ends_ = {};
  SubwordEncoder encoder(model);
  std::string text;
  std::vector<std::int32_t> chunk, ids;
  const auto flush = [&](std::size_t bytes) {
    ids.clear();
    encoder.encode(std::string_view(text).substr(0, bytes), ids);
    text.erase(0, bytes);
    unknown_subwords_ += std::ranges::count(ids, model.unknown());
    for (const std::int32_t id : ids) codes.push_back(code_of_id[id]);
  };
  for (std::int64_t position = 0;;) {
    for (; !cuts.empty() && cuts.front() == position; cuts = cuts.subspan(1)) {
      flush(text.size());
      cuts.front() = codes.size();
    }
    if (position == size()) break;
    chunk.resize(std::min(kChunk, (cuts.empty() ? size() : cuts.front()) - position));
    read(position, chunk);
    codes_.release_before(position += std::ssize(chunk));
    for (const std::int32_t id : chunk) {
      if (id != old_end) {
        text += characters[id];
        continue;
      }
      flush(text.size());
      codes.push_back(code_of_id[model.end()]);
      ends_.push_back(codes.size());
    }
    if (std::ssize(text) >= kChunk) flush(SubwordEncoder::best_cut(text));
  }
  flush(text.size());
  codes.finish();
  codes_ = std::move(codes);
  id_of_code_ = id_of_code;
  vocabulary_ = subwords;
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
