#include "cairnn/text/vocabulary.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cairnn/core/phrase.h"
#include "cairnn/text/decoder.h"
#include "cairnn/text/encoding.h"
#include "cairnn/text/json_text.h"
#include "cairnn/text/unicode.h"

namespace cairnn::text {
namespace {

[[noreturn]] void refuse_vocabulary(std::string_view origin, std::string_view cause) {
  throw InputError(fmt::format(
      R"({} is not a vocabulary: {}; it should number characters from 0, as in {{"a": 0, "b": 1}})",
      origin, cause));
}

char32_t only_character(const nlohmann::json& entry, std::string_view origin) {
  if (entry.is_string()) {
    std::string_view utf8 = entry.get_ref<const std::string&>();
    if (const std::u32string text = take_utf8(utf8); text.size() == 1) return text[0];
  }
  refuse_vocabulary(origin, fmt::format("{:.40} is not one character", entry.dump()));
}

std::u32string symbols_of_map(const nlohmann::json& map, std::string_view origin) {
  constexpr char32_t kUnset = kLastCodePoint + 1;
  std::u32string symbols(map.size(), kUnset);
  for (const auto& item : map.items()) {
    const bool inverse = item.value().is_string();
    const char32_t symbol =
        only_character(inverse ? item.value() : nlohmann::json(item.key()), origin);
    const nlohmann::json id =
        inverse ? nlohmann::json::parse(item.key(), nullptr, false) : item.value();
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= symbols.size()) {
      refuse_vocabulary(origin, fmt::format("the id of {} is not from 0 to {}",
                                            describe_character(symbol), symbols.size() - 1));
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
      refuse_vocabulary(origin, describe_character(symbol) + " has two ids");
    }
    if (unit == Unit::byte && symbol > 0xFF) {
      throw InputError(phrase("{} has {}, which is not a byte; drop `encoding` bytes", origin,
                              describe_character(symbol)));
    }
  }
  return vocabulary;
}

Vocabulary Vocabulary::load(const std::filesystem::path& path, const std::string& encoding) {
  return from_json(read_json_text(path, encoding), path.string(), unit_of(encoding));
}

std::string Vocabulary::to_json() const {
  // The keys are known to differ, and the usual insertion would search them all each time.
  nlohmann::ordered_json::object_t ids;
  ids.reserve(symbols_.size());
  for (std::int32_t id = 0; id < size(); ++id) ids.emplace_back(to_utf8({&symbols_[id], 1}), id);
  return nlohmann::ordered_json(std::move(ids)).dump(2, ' ', true) + "\n";
}

std::optional<std::int32_t> Vocabulary::find(char32_t symbol) const {
  const auto found = ids_.find(symbol);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

Vocabulary Vocabulary::grown(std::u32string symbols) const {
  std::erase_if(symbols, [&](char32_t symbol) { return ids_.contains(symbol); });
  std::sort(symbols.begin(), symbols.end());
  symbols.erase(std::unique(symbols.begin(), symbols.end()), symbols.end());
  return Vocabulary(symbols_ + symbols, unit_);
}

std::vector<std::int32_t> Vocabulary::encode(std::string_view utf8, std::string_view subject,
                                             Unknown unknown) const {
  Decoder decoder(find_encoding(unit_ == Unit::byte ? "bytes" : "utf-8"));
  std::vector<std::int32_t> ids;
  for (const char32_t symbol : decoder.take(utf8)) {
    if (const std::optional<std::int32_t> id = find(symbol)) {
      ids.push_back(*id);
    } else if (unknown == Unknown::refuse) {
      throw InputError(phrase(
          "{} has {}, which is not in the model's vocabulary; remove it, or add `unknown` skip",
          subject, describe(symbol)));
    }
  }
  if (!utf8.empty()) {
    throw InputError(fmt::format("{} has the byte 0x{:02x}, which is not UTF-8; give it as UTF-8",
                                 subject, static_cast<std::uint8_t>(utf8[0])));
  }
  return ids;
}

std::string Vocabulary::decode(std::span<const std::int32_t> ids) const {
  std::u32string text;
  for (const std::int32_t id : ids) {
    if (id < 0 || id >= size()) throw InputError(fmt::format("the vocabulary has no id {}", id));
    text += symbols_[id];
  }
  return unit_ == Unit::byte ? std::string(text.begin(), text.end()) : to_utf8(text);
}

std::string Vocabulary::describe(char32_t symbol) const {
  if (unit_ == Unit::code_point || symbol < 0x80) return describe_character(symbol);
  return fmt::format("byte 0x{:02x}", static_cast<std::uint32_t>(symbol));
}

}  // namespace cairnn::text
