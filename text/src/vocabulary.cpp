#include "cairnn/text/vocabulary.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cairnn/core/phrase.h"
#include "cairnn/text/decoder.h"
#include "cairnn/text/detokenizer.h"
#include "cairnn/text/encoding.h"
#include "cairnn/text/json_text.h"
#include "cairnn/text/subwords.h"
#include "cairnn/text/unicode.h"

namespace cairnn::text {
namespace {

constexpr std::string_view kEndName = "</s>";

std::string describe_symbol(char32_t symbol) {
  return symbol == kEndOfExample ? "the end of an example" : describe_character(symbol);
}

[[noreturn]] void refuse_vocabulary(std::string_view origin, std::string_view cause) {
  throw InputError(fmt::format(
      R"({} is not a vocabulary: {}; it should number characters from 0, as in {{"a": 0, "b": 1}})",
      origin, cause));
}

char32_t only_character(const nlohmann::json& entry, std::string_view origin) {
  if (entry.is_string()) {
    std::string_view utf8 = entry.get_ref<const std::string&>();
    if (utf8 == kEndName) return kEndOfExample;
    if (const std::u32string text = take_utf8(utf8); text.size() == 1) return text[0];
  }
  refuse_vocabulary(origin, fmt::format("{:.40} is not one character", entry.dump()));
}

std::u32string symbols_of_map(const nlohmann::json& map, std::string_view origin) {
  constexpr char32_t kUnset = kEndOfExample + 1;
  std::u32string symbols(map.size(), kUnset);
  for (const auto& item : map.items()) {
    const bool inverse = item.value().is_string();
    const char32_t symbol =
        only_character(inverse ? item.value() : nlohmann::json(item.key()), origin);
    const nlohmann::json id =
        inverse ? nlohmann::json::parse(item.key(), nullptr, false) : item.value();
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= symbols.size()) {
      refuse_vocabulary(origin, fmt::format("the id of {} is not from 0 to {}",
                                            describe_symbol(symbol), symbols.size() - 1));
    }
    char32_t& slot = symbols[id.get<std::uint64_t>()];
    if (slot != kUnset) refuse_vocabulary(origin, fmt::format("id {} is used twice", id.dump()));
    slot = symbol;
  }
  return symbols;
}

}  // namespace

Unit unit_of(std::string_view encoding) {
  return find_encoding(encoding).kind == Encoding::Kind::bytes ? Unit::byte : Unit::code_point;
}

Vocabulary::Vocabulary(std::u32string symbols, Unit unit)
    : symbols_(std::move(symbols)), unit_(unit) {
  for (std::int32_t id = 0; id < size(); ++id) ids_.emplace(symbols_[id], id);
}

Vocabulary Vocabulary::from_json(std::string_view json, std::string_view origin, Unit unit) {
  const nlohmann::json parsed = parse_json(json, origin);
  std::u32string symbols;
  if (parsed.is_object()) {
    symbols = symbols_of_map(parsed, origin);
  } else if (parsed.is_array()) {
    for (const nlohmann::json& entry : parsed) symbols += only_character(entry, origin);
  } else if (parsed.is_string()) {
    std::string_view utf8 = parsed.get_ref<const std::string&>();
    symbols = take_utf8(utf8);
  }
  if (symbols.empty()) refuse_vocabulary(origin, "it has no characters");

  Vocabulary vocabulary(std::move(symbols), unit);
  for (std::int32_t id = 0; id < vocabulary.size(); ++id) {
    const char32_t symbol = vocabulary.symbols_[id];
    if (vocabulary.find(symbol) != id) {
      refuse_vocabulary(origin, describe_symbol(symbol) + " has two ids");
    }
    if (unit == Unit::byte && symbol > 0xFF && symbol != kEndOfExample) {
      throw InputError(phrase("{} has {}, which is not a byte; drop `encoding` bytes", origin,
                              describe_character(symbol)));
    }
  }
  return vocabulary;
}

Vocabulary Vocabulary::load(const std::filesystem::path& path, const std::string& encoding) {
  return from_json(read_json_text(path, encoding), path.string(), unit_of(encoding));
}

Vocabulary Vocabulary::of_subwords(std::string model, std::string_view origin) {
  Vocabulary vocabulary;
  vocabulary.subwords_ = std::make_shared<Subwords>(std::move(model), origin);
  return vocabulary;
}

std::int32_t Vocabulary::size() const {
  return subwords_ ? subwords_->size() : static_cast<std::int32_t>(symbols_.size());
}

std::string_view Vocabulary::subword_model() const {
  return subwords_ ? subwords_->model() : std::string_view();
}

std::optional<std::int32_t> Vocabulary::end_of_example() const {
  return subwords_ ? subwords_->end() : find(kEndOfExample);
}

std::string Vocabulary::to_json() const {
  // The keys are known to differ, and the usual insertion would search them all each time.
  nlohmann::ordered_json::object_t ids;
  ids.reserve(size());
  const auto name_of = [&](std::int32_t id) {
    if (subwords_) return subwords_->name(id);
    return symbols_[id] == kEndOfExample ? std::string(kEndName) : to_utf8({&symbols_[id], 1});
  };
  for (std::int32_t id = 0; id < size(); ++id) ids.emplace_back(name_of(id), id);
  return nlohmann::ordered_json(std::move(ids))
             .dump(2, ' ', true, nlohmann::json::error_handler_t::replace) +
         "\n";
}

std::optional<std::int32_t> Vocabulary::find(char32_t symbol) const {
  const auto found = ids_.find(symbol);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

Vocabulary Vocabulary::grown(std::u32string symbols) const {
  if (subwords_) return *this;
  std::erase_if(symbols, [&](char32_t symbol) { return ids_.contains(symbol); });
  std::sort(symbols.begin(), symbols.end());
  symbols.erase(std::unique(symbols.begin(), symbols.end()), symbols.end());
  return Vocabulary(symbols_ + symbols, unit_);
}

std::vector<std::int32_t> Vocabulary::encode(std::string_view utf8, std::string_view subject,
                                             Unknown unknown) const {
  std::string_view rest = utf8;
  const std::u32string symbols =
      unit_ == Unit::byte ? Decoder(find_encoding("bytes")).take(rest) : take_utf8(rest);
  std::vector<std::int32_t> ids;
  for (const char32_t symbol : subwords_ ? U"" : std::u32string_view(symbols)) {
    if (const std::optional<std::int32_t> id = find(symbol)) {
      ids.push_back(*id);
    } else if (unknown == Unknown::refuse) {
      throw InputError(phrase(
          "{} has {}, which is not in the model's vocabulary; remove it, or add `unknown` skip",
          subject, describe(symbol)));
    }
  }
  if (!rest.empty()) {
    throw InputError(fmt::format("{} has the byte 0x{:02x}, which is not UTF-8; give it as UTF-8",
                                 subject, static_cast<std::uint8_t>(rest[0])));
  }
  if (subwords_) SubwordEncoder(*subwords_).encode(utf8, ids);
  return ids;
}

std::string Vocabulary::decode(std::span<const std::int32_t> ids) const {
  std::string text;
  Detokenizer detokenizer(*this);
  for (const std::int32_t id : ids) {
    if (id < 0 || id >= size()) throw InputError(fmt::format("the vocabulary has no id {}", id));
    detokenizer.append(spelling(*this, id), text);
  }
  detokenizer.finish(text);
  return text;
}

std::string Vocabulary::describe(char32_t symbol) const {
  if (unit_ == Unit::code_point || symbol < 0x80 || symbol == kEndOfExample)
    return describe_symbol(symbol);
  return fmt::format("byte 0x{:02x}", static_cast<std::uint32_t>(symbol));
}

}  // namespace cairnn::text
