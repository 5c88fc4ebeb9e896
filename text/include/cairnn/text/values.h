#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Strict readers of the values that users type. They ignore the locale, and throw InputError with
// a message that begins with `subject`, such as the name of an option.

namespace cairnn::text {

/// The numbers that are allowed.
struct Interval {
  double min = 0;
  double max = std::numeric_limits<double>::infinity();
  bool excludes_min = false;
  bool excludes_max = false;

  /// Never for NaN or an infinity.
  bool contains(double value) const;
  /// Such as "a number above 0 and at most 1".
  std::string describe() const;
};

/// What a word such as True, yes, off or 0 means, if it is one.
std::optional<bool> truth_of(std::string_view text);

bool parse_switch(std::string_view subject, std::string_view text);

/// Also takes a whole number that is written as 1e6 or 20.0.
std::int64_t parse_integer(std::string_view subject, std::string_view text, std::int64_t min,
                           std::int64_t max);

/// The result is finite.
double parse_number(std::string_view subject, std::string_view text, const Interval& allowed);

/// A positive count of bytes with an optional suffix: K, M, G or T, then B or iB.
std::int64_t parse_size(std::string_view subject, std::string_view text);

/// Ignores letter case, and returns the choice as it is listed.
std::string parse_choice(std::string_view subject, std::string_view text,
                         const std::vector<std::string>& choices);

/// With an underscore for each dash.
std::string with_underscores(std::string_view name);

/// The candidate that `word` is most likely a slip for, or nothing if none is close.
std::string nearest_word(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace cairnn::text
