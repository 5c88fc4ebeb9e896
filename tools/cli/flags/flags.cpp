#include "cli/flags/flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <stdexcept>

// With regular expressions, cxxopts is slow to start and overflows the stack on a long value.
#define CXXOPTS_NO_REGEX
#include <cxxopts.hpp>

#include "cairnn/core/error.h"
#include "cairnn/text/printable.h"
#include "cairnn/text/values.h"

namespace cairnn::cli {
namespace {

/// "--data-file=x" gives "data_file".
std::string flag_name_in(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of('-'), word.size()));
  return text::with_underscores(word.substr(0, word.find('=')));
}

[[noreturn]] void refuse_unknown_flag(std::string word, const std::vector<Flag>& flags,
                                      const std::vector<std::string>& words) {
  if (!word.starts_with("--")) {
    // cxxopts has split "-seed" into letters; the message should show what was typed.
    const auto whole = std::find_if(words.begin(), words.end(),
                                    [&](const std::string& w) { return w.starts_with(word); });
    if (whole != words.end()) word = *whole;
  }
  std::vector<std::string> names;
  names.reserve(flags.size());
  for (const Flag& flag : flags) names.push_back(flag.name);
  const std::string nearest = text::nearest_word(flag_name_in(word), names);
  throw InputError(fmt::format(
      "unknown flag {}; {}", word.substr(0, word.find('=')),
      nearest.empty() ? "--help lists the flags" : fmt::format("did you mean --{}?", nearest)));
}

cxxopts::ParseResult parse_words(const std::vector<Flag>& flags,
                                 const std::vector<std::string>& words) {
  cxxopts::Options parser("cairnn");
  parser.allow_unrecognised_options();
  for (const Flag& flag : flags) {
    std::string dashed = flag.name;
    std::replace(dashed.begin(), dashed.end(), '_', '-');
    // Values stay text, since cxxopts would split lists at commas and read "1x" as the float 1.
    auto value = cxxopts::value<std::string>();
    if (flag.value.empty()) value->implicit_value("true");
    parser.add_options()(dashed == flag.name ? dashed : flag.name + "," + dashed, "", value);
  }
  std::vector<const char*> argv = {"cairnn"};
  for (const std::string& word : words) argv.push_back(word.c_str());
  try {
    return parser.parse(static_cast<int>(argv.size()), argv.data());
  } catch (const cxxopts::exceptions::missing_argument&) {
    throw InputError(fmt::format("{} needs a value; --help describes it", words.back()));
  }
}

/// Refuses "--test True", unless the word may well be meant as an operand.
void refuse_value_after_switch(const std::vector<Flag>& flags,
                               const std::vector<std::string>& words, bool operand_too_many) {
  for (std::size_t i = 1; i < words.size() && words[i - 1] != "--"; ++i) {
    const std::string& word = words[i - 1];
    const auto flag = std::ranges::find(flags, flag_name_in(word), &Flag::name);
    const bool is_bare_switch = word.starts_with("--") && word.find('=') == std::string::npos &&
                                flag != flags.end() && flag->value.empty();
    const std::optional<bool> meant = text::truth_of(words[i]);
    if (!is_bare_switch || !meant) continue;
    std::error_code unknown;
    if (!operand_too_many && (words[i].size() == 1 || std::filesystem::exists(words[i], unknown))) {
      continue;
    }
    throw InputError(
        *meant
            ? fmt::format("{0} is a switch, so no \"{1}\" follows it; write {0} alone, or {0}=true",
                          word, words[i])
            : fmt::format("{0} is a switch, so no \"{1}\" follows it; leave both out, or write "
                          "{0}=false",
                          word, words[i]));
  }
}

std::optional<std::string> repetition_warning(const Flag& flag, std::vector<std::string> values) {
  if (flag.is_list || values.empty()) return std::nullopt;
  const std::string last = values.back();
  std::erase_if(values, [&](const std::string& value) {
    return flag.value.empty() ? text::truth_of(value) == text::truth_of(last) : value == last;
  });
  if (values.empty()) return std::nullopt;
  return fmt::format(R"(--{} is given more than once, so the last counts: "{}", and not "{}"{})",
                     flag.name, last, fmt::join(values, R"(" or ")"),
                     flag.takes_several()
                         ? fmt::format(". To use them all, list them after one --{}", flag.name)
                         : "");
}

}  // namespace

Flag json_flag(const char* group) {
  return {"json", "", "print one JSON value on stdout, and nothing else", "", group};
}

Flag config_flag() {
  return {"config", "FILE",
          "flags as a JSON object, such as a param.json; the command line outranks it", "",
          "Other"};
}

Arguments::Arguments(const std::vector<Flag>& flags, std::vector<std::string> words,
                     std::size_t max_operands)
    : words_(std::move(words)) {
  for (const Flag& flag : flags) entries_[flag.name].default_value = flag.default_value;
  const cxxopts::ParseResult parsed = parse_words(flags, take_several(flags));

  for (const cxxopts::KeyValue& given : parsed.arguments()) {
    const std::string name = text::with_underscores(given.key());
    const std::string& value = given.value();
    // "--output_dir $EMPTY --test" must not train into a folder called "--test".
    if (value.starts_with("--") && entries_.contains(flag_name_in(value)) &&
        std::find(words_.begin(), words_.end(), value) != words_.end()) {
      throw InputError(fmt::format(
          "--{0} needs a value, but the flag {1} follows it; if that is the value, write --{0}={1}",
          name, value));
    }
    entries_.at(name).values.push_back(value);
  }

  const auto separator = std::find(words_.begin(), words_.end(), "--");
  for (const std::string& word : parsed.unmatched()) {
    const bool escaped = std::find(separator, words_.end(), word) != words_.end();
    if (word.size() > 1 && word[0] == '-' && !escaped) refuse_unknown_flag(word, flags, words_);
    operands_.push_back(word);
  }
  if (!operands_.empty()) refuse_value_after_switch(flags, words_, operands_.size() > max_operands);
  for (const Flag& flag : flags) {
    std::vector<std::string> values =
        flag.takes_several() ? std::vector<std::string>() : all(flag.name);
    for (const auto& use : entry(flag.name).uses) values.push_back(text::some_names(use));
    if (const auto warning = repetition_warning(flag, values)) warnings_.push_back(*warning);
  }
}

std::vector<std::string> Arguments::take_several(const std::vector<Flag>& flags) {
  std::vector<std::string> kept;
  const auto separator = std::ranges::find(words_, "--");
  for (auto word = words_.begin(); word != words_.end();) {
    const std::string& first = kept.emplace_back(*word++);
    if (word > separator || !first.starts_with("--")) continue;
    const auto flag = std::ranges::find(flags, flag_name_in(first), &Flag::name);
    if (flag == flags.end() || !flag->takes_several()) continue;
    const std::size_t equals = first.find('=');
    if (equals == first.npos && word == words_.end()) break;
    std::vector<std::string>& use = entries_.at(flag->name).uses.emplace_back();
    use.push_back(equals != first.npos ? first.substr(equals + 1) : kept.emplace_back(*word++));
    while (word != words_.end() && (*word == "-" || !word->starts_with('-')))
      use.push_back(*word++);
  }
  return kept;
}

const Arguments::Entry& Arguments::entry(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw std::logic_error(fmt::format("--{} is not declared", name));
  return found->second;
}

bool Arguments::given(std::string_view name) const { return !entry(name).values.empty(); }

bool Arguments::on(std::string_view name) const {
  return given(name) && text::parse_switch(fmt::format("--{}", name), text(name));
}

std::string Arguments::text(std::string_view name) const {
  const Entry& flag = entry(name);
  return flag.values.empty() ? flag.default_value : flag.values.back();
}

std::string Arguments::required(std::string_view name) const {
  std::string value = text(name);
  if (value.empty()) throw InputError(fmt::format("--{} needs a value; --help describes it", name));
  return value;
}

std::string Arguments::choice(std::string_view name,
                              const std::vector<std::string>& choices) const {
  return text::parse_choice(fmt::format("--{}", name), required(name), choices);
}

std::int64_t Arguments::integer(std::string_view name, std::int64_t min, std::int64_t max) const {
  return text::parse_integer(fmt::format("--{}", name), required(name), min, max);
}

double Arguments::number(std::string_view name, double min, double max) const {
  return text::parse_number(fmt::format("--{}", name), required(name), {.min = min, .max = max});
}

std::int64_t Arguments::size(std::string_view name) const {
  return text::parse_size(fmt::format("--{}", name), required(name));
}

const std::vector<std::string>& Arguments::several(std::string_view name) const {
  const Entry& flag = entry(name);
  return flag.uses.empty() ? flag.values : flag.uses.back();
}

const std::vector<std::string>& Arguments::all(std::string_view name) const {
  return entry(name).values;
}

}  // namespace cairnn::cli
