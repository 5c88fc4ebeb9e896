#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace cairnn::text {

/// What an id stands for. A byte is held as the code point of the same value.
enum class Unit { code_point, byte };

/// Unit::byte for the encoding "bytes". Throws InputError for an unknown encoding.
Unit unit_of(std::string_view encoding);

/// What to do with a character that the vocabulary lacks.
enum class Unknown {
  refuse,  ///< throw InputError, naming it
  skip,
};

/// Among characters, the symbol that ends an example. vocab.json spells it "</s>".
inline constexpr char32_t kEndOfExample = 0x110000;

/// Numbers characters, or the subwords of a SentencePiece model, from 0. It never changes, so
/// threads may share it.
class Vocabulary {
 public:
  Vocabulary() = default;
  /// `symbols` are distinct, and in the order of their ids.
  explicit Vocabulary(std::u32string symbols, Unit unit = Unit::code_point);

  /// Reads {"a": 0, ...} in any order; also {"0": "a", ...}, ["a", ...] and "abc". Throws
  /// InputError, naming `origin`.
  static Vocabulary from_json(std::string_view json, std::string_view origin,
                              Unit unit = Unit::code_point);
  /// Reads a vocab.json, which may be in UTF-8 or in the `encoding` of its run.
  static Vocabulary load(const std::filesystem::path& path, const std::string& encoding = "utf-8");
  /// From the bytes of a SentencePiece model. Throws InputError, naming `origin`.
  static Vocabulary of_subwords(std::string model, std::string_view origin);
  /// The text of vocab.json: ASCII, in the order of the ids.
  std::string to_json() const;

  std::int32_t size() const;
  Unit unit() const { return unit_; }
  /// The bytes of its SentencePiece model; empty if it numbers characters.
  std::string_view subword_model() const;
  /// The id that ends an example, and so starts the next. It decodes as a line feed.
  std::optional<std::int32_t> end_of_example() const;
  /// Subwords have none.
  const std::u32string& symbols() const { return symbols_; }
  std::optional<std::int32_t> find(char32_t symbol) const;

  /// Known characters keep their ids, and those of `symbols` that are new follow in sorted order.
  Vocabulary grown(std::u32string symbols) const;

  /// Ids for UTF-8 text. Throws InputError, with a message that calls the text `subject`.
  std::vector<std::int32_t> encode(std::string_view utf8, std::string_view subject = "the text",
                                   Unknown unknown = Unknown::refuse) const;
  /// UTF-8, or raw bytes for Unit::byte. Throws InputError for an unknown id.
  std::string decode(std::span<const std::int32_t> ids) const;
  /// For messages: 'é' (U+00E9), or byte 0xe9.
  std::string describe(char32_t symbol) const;

  bool operator==(const Vocabulary& other) const {
    return unit_ == other.unit_ && symbols_ == other.symbols_ &&
           subword_model() == other.subword_model();
  }

 private:
  friend class Subwords;

  std::u32string symbols_;
  Unit unit_ = Unit::code_point;
  std::unordered_map<char32_t, std::int32_t> ids_;
  std::shared_ptr<const class Subwords> subwords_;
};

}  // namespace cairnn::text
