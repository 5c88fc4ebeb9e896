// Finds the vocabulary that a program saved beside its tensors, whatever it called it.

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "cairnn/core/error.h"
#include "lm/import/foreign_model.h"

namespace cairnn::lm {
namespace {

/// Each container of the metadata as a JSON object, and each string as itself, by their paths.
std::map<std::string, nlohmann::json> vocabulary_candidates(const ckpt::Reader& checkpoint) {
  std::map<std::string, nlohmann::json> candidates;
  for (const auto& [key, value] : checkpoint.scalars()) {
    const auto* word = std::get_if<std::string>(&value);
    const auto* id = std::get_if<std::int64_t>(&value);
    if (word != nullptr) candidates["=" + key] = *word;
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
