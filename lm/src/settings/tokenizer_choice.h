#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cairnn/lm/settings.h"
#include "cairnn/text/subwords.h"

// What `tokenizer` names: "chars", a recipe such as "bpe:1000", or else a file. Failures are
// InputError.
namespace cairnn::lm {

/// In its usual spelling.
std::string tokenizer_name(std::string_view subject, std::string_view typed);

bool has_subwords(const Settings& settings);
std::optional<text::SubwordRecipe> subword_recipe(const Settings& settings);
bool has_tokenizer_file(const Settings& settings);
/// If the file is not there, the message lists the other choices.
text::Vocabulary load_tokenizer(const std::string& file);

}  // namespace cairnn::lm
