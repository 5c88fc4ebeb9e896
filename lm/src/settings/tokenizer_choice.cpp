#include "settings/tokenizer_choice.h"

#include <algorithm>
#include <cctype>

#include "cairnn/core/phrase.h"
#include "cairnn/text/values.h"

namespace cairnn::lm {
namespace {

constexpr std::string_view kCharacters = "chars";
constexpr std::string_view kTokenizerChoices =
    "chars, bpe:N, unigram:N or the file of a SentencePiece model";

std::optional<text::SubwordRecipe> parse_recipe(std::string_view subject, std::string_view typed) {
  const std::size_t colon = typed.find(':');
  std::string algorithm(typed.substr(0, colon));
  std::ranges::transform(algorithm, algorithm.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  if (colon == typed.npos || (algorithm != "bpe" && algorithm != "unigram")) return std::nullopt;
  return text::SubwordRecipe{
      algorithm,
      text::parse_integer(fmt::format("the size in {}, which includes the 256 bytes,", subject),
                          typed.substr(colon + 1), text::SubwordRecipe::kFewestPieces,
                          text::Subwords::kMostPieces)};
}

}  // namespace

std::string tokenizer_name(std::string_view subject, std::string_view typed) {
  if (typed.empty()) throw InputError(fmt::format("{} must be {}", subject, kTokenizerChoices));
  const std::optional<text::SubwordRecipe> recipe = parse_recipe(subject, typed);
  return recipe ? fmt::format("{}:{}", recipe->algorithm, recipe->pieces) : std::string(typed);
}

bool has_subwords(const Settings& settings) { return *settings.tokenizer != kCharacters; }

std::optional<text::SubwordRecipe> subword_recipe(const Settings& settings) {
  return parse_recipe(spelled("`tokenizer`"), *settings.tokenizer);
}

bool has_tokenizer_file(const Settings& settings) {
  return has_subwords(settings) && !subword_recipe(settings);
}

text::Vocabulary load_tokenizer(const std::string& file) {
  if (std::error_code other_problem;
      !std::filesystem::exists(file, other_problem) && !other_problem) {
    throw InputError(
        phrase("`tokenizer` must be {}, and {} does not exist", kTokenizerChoices, file));
  }
  return text::load_subwords(file);
}

}  // namespace cairnn::lm
