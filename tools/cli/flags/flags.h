#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace cairnn::cli {

/// A flag, which users write as --a_b or --a-b, with a space or "=" before its value.
struct Flag {
  std::string name;   ///< with underscores and no dashes
  std::string value;  ///< its placeholder in --help, such as "N"; empty for a switch
  std::string help;
  std::string default_value;  ///< shown in --help, and returned when the flag is not given
  std::string group;          ///< its heading in --help
  bool is_list = false;       ///< repeating it adds a value, where otherwise the last one wins

  /// Whether the words up to the next flag are its values too, as after "PATH...".
  bool takes_several() const { return value.ends_with("..."); }
};

Flag json_flag(const char* group = "");
Flag config_flag();

/// A parsed command line. The getters throw InputError, naming the flag, for a malformed value and
/// for a flag that has neither a value nor a default. Of a repeated flag they read the last value.
class Arguments {
 public:
  static constexpr std::int64_t kMax = std::numeric_limits<std::int64_t>::max();
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  /// `words` follow the command's name. Throws InputError for an unknown flag, a missing value, or
  /// a switch that is followed by a word for true or false.
  Arguments(const std::vector<Flag>& flags, std::vector<std::string> words,
            std::size_t max_operands = std::numeric_limits<std::size_t>::max());

  bool declares(std::string_view name) const { return entries_.contains(name); }
  bool given(std::string_view name) const;
  /// A switch: --name, --name=true or --name=false.
  bool on(std::string_view name) const;
  /// Empty if the flag has neither a value nor a default.
  std::string text(std::string_view name) const;
  /// Like text(), but never empty.
  std::string required(std::string_view name) const;
  std::string choice(std::string_view name, const std::vector<std::string>& choices) const;
  std::int64_t integer(std::string_view name, std::int64_t min = 0, std::int64_t max = kMax) const;
  /// Finite.
  double number(std::string_view name, double min = 0, double max = kInfinity) const;
  /// A count of bytes, such as 4096, 64M or 1.5GiB. The suffixes are powers of 1024.
  std::int64_t size(std::string_view name) const;
  /// Every value of a repeated flag, in order and unsplit.
  const std::vector<std::string>& all(std::string_view name) const;

  /// The values that follow the last use of a flag that takes several.
  const std::vector<std::string>& several(std::string_view name) const;

  const std::vector<std::string>& operands() const { return operands_; }
  /// One for each repeated flag that has lost a value.
  const std::vector<std::string>& warnings() const { return warnings_; }
  /// The words as they were typed, for a command that starts itself again.
  const std::vector<std::string>& words() const { return words_; }

 private:
  struct Entry {
    std::string default_value;
    std::vector<std::string> values;
    std::vector<std::vector<std::string>> uses;  // of a flag that takes several: each one's values
  };
  /// Notes the values of the flags that take several, and returns the words with just the first.
  std::vector<std::string> take_several(const std::vector<Flag>& flags);
  const Entry& entry(std::string_view name) const;

  std::map<std::string, Entry, std::less<>> entries_;
  std::vector<std::string> operands_;
  std::vector<std::string> warnings_;
  std::vector<std::string> words_;
};

}  // namespace cairnn::cli
