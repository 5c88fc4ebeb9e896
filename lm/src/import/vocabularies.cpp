// Finds the vocabulary that a program saved beside its tensors, whatever it called it.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

#include "cairnn/ckpt/plain_pickle.h"
#include "cairnn/text/subwords.h"
#include "import/offer.h"

namespace cairnn::lm {
namespace {

/// A short string is more often a setting, as "lstm" is, and one in brackets stands for an object.
bool may_be_alphabet(std::string_view key, std::string_view word) {
  constexpr std::size_t kLongestSetting = 16;
  if (word.size() > kLongestSetting && !(word.starts_with('<') && word.ends_with('>'))) return true;
  std::string name(key);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return std::ranges::any_of(
      std::array{"voc", "char", "alphabet", "itos", "token", "symbol", "letter"},
      [&](const char* hint) { return name.find(hint) != std::string::npos; });
}

/// Each container of the metadata as a JSON object, and each string as itself, by their paths.
std::map<std::string, nlohmann::json> vocabulary_candidates(const ckpt::Reader& checkpoint) {
  std::map<std::string, nlohmann::json> candidates;
  for (const auto& [key, value] : checkpoint.scalars()) {
    const auto* word = std::get_if<std::string>(&value);
    const auto* id = std::get_if<std::int64_t>(&value);
    if (word != nullptr && may_be_alphabet(key, *word)) candidates["=" + key] = *word;
    if (key.size() < 3 || (word == nullptr && id == nullptr)) continue;
    // The last character is never the separator, though it may be the entry for a slash.
    const std::size_t split = key.rfind('/', key.size() - 2);
    if (split == std::string::npos) continue;
    candidates["/" + key.substr(0, split)][key.substr(split + 1)] =
        word != nullptr ? nlohmann::json(*word) : nlohmann::json(*id);
  }
  return candidates;
}

}  // namespace

text::Vocabulary load_vocabulary(const std::filesystem::path& path, const std::string& encoding) {
  if (path.extension() == ".model") return text::load_subwords(path);
  // A pipe can be read only once, and a file that is not there gets the text reader's message.
  if (std::error_code absent; is_regular_file(path, absent)) {
    if (const std::optional<ckpt::PlainValue> pickle = ckpt::read_plain_pickle(path)) {
      return vocabulary_in_pickle(*pickle, path.string(), text::unit_of(encoding));
    }
  }
  try {
    return text::Vocabulary::load(path, encoding);
  } catch (const InputError& error) {
    if (std::error_code absent; path.extension() != ".pkl" || !is_regular_file(path, absent)) throw;
    throw InputError(
        fmt::format("{} is no pickle, as after a download that failed or gave a web page; copy it "
                    "again. Read as JSON: {}",
                    path.string(), error.what()));
  }
}

std::optional<text::Vocabulary> embedded_vocabulary(const ckpt::Reader& checkpoint,
                                                    std::int64_t size) {
  // A dictionary from characters to ids states the numbering, while a list only implies it.
  std::vector<text::Vocabulary> stated, implied;
  for (const auto& [path, json] : vocabulary_candidates(checkpoint)) {
    if (json.is_object() && std::ssize(json) != size) continue;
    try {
      text::Vocabulary vocabulary = text::Vocabulary::from_json(json.dump(), path);
      if (vocabulary.size() != size) continue;
      (json.begin()->is_number() ? stated : implied).push_back(std::move(vocabulary));
    } catch (const InputError&) {  // most metadata is something else
    } catch (const nlohmann::json::type_error&) {
    }
  }
  const std::vector<text::Vocabulary>& found = stated.empty() ? implied : stated;
  if (found.empty() || std::ranges::count(found, found[0]) < std::ssize(found)) return {};
  return found[0];
}

}  // namespace cairnn::lm
