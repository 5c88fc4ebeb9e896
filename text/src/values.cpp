#include "cairnn/text/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>

#include "cairnn/core/error.h"

namespace cairnn::text {
namespace {

template <typename T>
std::optional<T> read_whole(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

[[noreturn]] void refuse_value(std::string_view subject, std::string_view text,
                               std::string_view wanted) {
  throw InputError(fmt::format("{} must be {}, not \"{}\"", subject, wanted, text));
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

bool Interval::contains(double value) const {
  return std::isfinite(value) && (excludes_min ? value > min : value >= min) &&
         (excludes_max ? value < max : value <= max);
}

std::string Interval::describe() const {
  std::string words = "a number";
  if (std::isfinite(min)) {
    words += fmt::format(" {} {}", excludes_min ? "above" : "of at least", min);
    if (std::isfinite(max)) words += " and";
  }
  if (std::isfinite(max)) words += fmt::format(" {} {}", excludes_max ? "below" : "at most", max);
  return words;
}

std::optional<bool> truth_of(std::string_view text) {
  const std::string word = lower_case(text);
  for (const char* yes : {"true", "t", "yes", "y", "on", "1"}) {
    if (word == yes) return true;
  }
  for (const char* no : {"false", "f", "no", "n", "off", "0"}) {
    if (word == no) return false;
  }
  return std::nullopt;
}

bool parse_switch(std::string_view subject, std::string_view text) {
  if (const std::optional<bool> truth = truth_of(text)) return *truth;
  refuse_value(subject, text, "true or false");
}

std::int64_t parse_integer(std::string_view subject, std::string_view text, std::int64_t min,
                           std::int64_t max) {
  constexpr double kLargestExact = 0x1p53;
  std::optional<std::int64_t> value = read_whole<std::int64_t>(text);
  const std::optional<double> real = read_whole<double>(text);
  if (!value && real && std::abs(*real) <= kLargestExact && std::trunc(*real) == *real) {
    value = static_cast<std::int64_t>(*real);
  }
  if (value && *value >= min && *value <= max) return *value;
  const bool too_large = real && *real > kLargestExact;
  refuse_value(subject, text,
               max == std::numeric_limits<std::int64_t>::max() && !too_large
                   ? fmt::format("a whole number, {} or more", min)
                   : fmt::format("a whole number from {} to {}", min, max));
}

double parse_number(std::string_view subject, std::string_view text, const Interval& allowed) {
  const std::optional<double> value = read_whole<double>(text);
  if (value && allowed.contains(*value)) return *value;
  refuse_value(subject, text, allowed.describe());
}

std::int64_t parse_size(std::string_view subject, std::string_view text) {
  std::string digits = lower_case(text);
  if (digits.ends_with('b')) digits.resize(digits.size() - (digits.ends_with("ib") ? 2 : 1));
  int shift = 0;
  const std::size_t unit =
      digits.empty() ? std::string_view::npos : std::string_view("kmgt").find(digits.back());
  if (unit != std::string_view::npos) {
    shift = 10 * static_cast<int>(unit + 1);
    digits.pop_back();
  }
  const double bytes = std::ldexp(read_whole<double>(digits).value_or(0), shift);
  if (bytes >= 1 && bytes <= 0x1p60) return static_cast<std::int64_t>(bytes);
  refuse_value(subject, text, "a size such as 4096, 64M or 1.5G");
}

std::string parse_choice(std::string_view subject, std::string_view text,
                         const std::vector<std::string>& choices) {
  const std::string word = with_underscores(lower_case(text));
  for (const std::string& choice : choices) {
    if (with_underscores(lower_case(choice)) == word) return choice;
  }
  refuse_value(subject, text, fmt::format("one of {}", fmt::join(choices, ", ")));
}

std::string with_underscores(std::string_view name) {
  std::string result(name);
  std::replace(result.begin(), result.end(), '-', '_');
  return result;
}

std::string nearest_word(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string typed = lower_case(word);
  const std::size_t tolerance = std::min(typed.size() / 2, 2 + typed.size() / 8);
  std::string nearest;
  std::size_t least = tolerance + 1;
  for (const std::string& candidate : candidates) {
    std::size_t distance = edit_distance(typed, candidate);
    // "hidden" and "epochs" are far from the names that they abbreviate.
    if (typed.size() >= 3 && candidate.find(typed) != std::string::npos) {
      distance = std::min(distance, tolerance);
    }
    if (distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace cairnn::text
