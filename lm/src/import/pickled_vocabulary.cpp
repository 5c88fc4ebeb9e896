// A dictionary states the numbering, a list only implies it, and a string may be anything; so that
// is their rank. Two of the best rank that differ are refused, since a wrong choice would go
// unseen.

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "cairnn/core/error.h"
#include "cairnn/text/unicode.h"
#include "import/offer.h"

namespace cairnn::lm {
namespace {

constexpr std::size_t kMaxEntries = text::kLastCodePoint + 1;
constexpr int kMaxCandidates = 10'000;

/// The dictionaries, lists and strings of a pickle that could number characters.
class PickledVocabularies {
 public:
  PickledVocabularies(const ckpt::PlainValue& root, std::string origin, text::Unit unit)
      : origin_(std::move(origin)), unit_(unit) {
    search(root, 0);
  }

  text::Vocabulary choose() const {
    // Beside a faulty dictionary or list, a string is more likely a name than the characters.
    if (dictionaries_.empty() && lists_.empty() && !first_fault_.empty())
      throw InputError(first_fault_);
    const auto& found = !dictionaries_.empty() ? dictionaries_
                        : !lists_.empty()      ? lists_
                                               : strings_;
    if (found.empty()) {
      throw InputError(
          fmt::format("{} is a pickle with no vocabulary in it; give one that holds a list of the "
                      "characters, or a dictionary between characters and ids",
                      origin_));
    }
    if (found.size() > 1) {
      throw InputError(fmt::format(
          "{} numbers characters in several ways; save the model's own vocabulary by itself",
          origin_));
    }
    return found[0];
  }

 private:
  using Value = ckpt::PlainValue;
  using Kind = Value::Kind;

  static bool is_string(const Value& value) {
    return value.kind == Kind::text || value.kind == Kind::bytes;
  }
  static bool is_id(const Value& value) { return value.kind == Kind::integer; }
  /// Python 2 splits a file that it has not decoded into these, and its model is one of bytes.
  static bool is_high_byte(const Value& value) {
    return value.kind == Kind::bytes && value.text.size() == 1 && (value.text[0] & 0x80) != 0;
  }

  static std::string character_of(const Value& value) {
    if (!is_high_byte(value)) return value.text;
    return text::to_utf8(std::u32string(1, static_cast<std::uint8_t>(value.text[0])));
  }

  void search(const Value& value, int depth) {
    constexpr int kMaxDepth = 3;
    // What is longer than Unicode is a corpus, saved beside its vocabulary.
    if (value.items.size() > kMaxEntries || value.text.size() > 4 * kMaxEntries) return;
    if (is_string(value)) return consider(value, value.text, strings_);
    if (value.items.empty()) return;
    const auto all = [](const std::vector<Value>& values, auto is) {
      return std::ranges::all_of(values, is);
    };
    const bool to_ids = all(value.keys, is_string) && all(value.items, is_id);
    const bool from_ids = all(value.keys, is_id) && all(value.items, is_string);
    nlohmann::json json;
    if (value.kind == Kind::list && from_ids) {
      for (const Value& item : value.items) json.push_back(character_of(item));
      consider(value, json, lists_);
    } else if (value.kind == Kind::set && from_ids) {
      first_fault_ = origin_ +
                     " holds a set, whose order changes from one process to the next; "
                     "save the list that numbered the characters, such as sorted(chars)";
    } else if (value.kind == Kind::dict && (to_ids || from_ids)) {
      for (std::size_t i = 0; i < value.items.size(); ++i) {
        if (to_ids) json[character_of(value.keys[i])] = value.items[i].integer;
        if (from_ids) json[std::to_string(value.keys[i].integer)] = character_of(value.items[i]);
      }
      consider(value, json, dictionaries_);
    } else if (depth < kMaxDepth) {
      for (const Value& item : value.items) search(item, depth + 1);
    }
  }

  void consider(const Value& value, const nlohmann::json& json,
                std::vector<text::Vocabulary>& found) {
    // Two that differ already settle it.
    if (found.size() > 1) return;
    if (++considered_ > kMaxCandidates) {
      throw InputError(fmt::format(
          "{} has over {} lists, dictionaries and strings to search; save the vocabulary by itself",
          origin_, kMaxCandidates));
    }
    const bool bytes = std::ranges::any_of(value.keys, is_high_byte) ||
                       std::ranges::any_of(value.items, is_high_byte);
    std::string fault;
    try {
      auto vocabulary =
          text::Vocabulary::from_json(json.dump(), origin_, bytes ? text::Unit::byte : unit_);
      if (found.empty() || found[0] != vocabulary) found.push_back(std::move(vocabulary));
    } catch (const InputError& error) {
      fault = error.what();
    } catch (const nlohmann::json::type_error&) {
      fault =
          origin_ +
          " is not a vocabulary: an entry is not a whole character, such as the half of an emoji "
          "that Python 2 can make; give that id an unused character, in a JSON list";
    }
    if (first_fault_.empty() && !is_string(value)) first_fault_ = fault;
  }

  std::string origin_;
  text::Unit unit_;
  std::vector<text::Vocabulary> dictionaries_, lists_, strings_;
  std::string first_fault_;
  int considered_ = 0;
};

}  // namespace

text::Vocabulary vocabulary_in_pickle(const ckpt::PlainValue& root, const std::string& origin,
                                      text::Unit unit) {
  return PickledVocabularies(root, origin, unit).choose();
}

}  // namespace cairnn::lm
