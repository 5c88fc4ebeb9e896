#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace cairnn::cli {

/// Writes a result to stdout and flushes it. Throws std::system_error if that fails; a closed pipe
/// then ends the program quietly.
void print(std::string_view text);
void print_line(std::string_view text);

/// Indented, or on one line. Bytes that are not UTF-8 become U+FFFD, and NaN becomes null.
void print_json(const nlohmann::ordered_json& value, bool one_line = false);

/// A JSON list that appears on stdout as it grows, one element a line.
class JsonList {
 public:
  void add(const nlohmann::ordered_json& element);
  void close() const;

 private:
  bool open_ = false;
};

/// Write a line to stderr, with control characters escaped. A failure to write is ignored.
void note(std::string_view text);
void warn(std::string_view text);

}  // namespace cairnn::cli
