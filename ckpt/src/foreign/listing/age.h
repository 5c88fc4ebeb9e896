#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "foreign/file_names.h"
#include "format/source.h"

namespace cairnn::ckpt {

/// The evidence of how far a run had come when it wrote a foreign checkpoint.
struct Age {
  /// Such as "epoch" and "meta/iter", from the file itself.
  std::map<std::string, double> recorded;
  std::vector<Counter> counters;     ///< in its name
  std::optional<std::int64_t> step;  ///< from either
  std::string series;                ///< whose save it is, by its name

  /// `name` may start with subfolders, as in "epoch_3/model.pt".
  explicit Age(const Path& name);
  void note_contents(Source& source);
};

/// Less means surely older. What the files record counts before their names, and where it
/// disagrees or nothing tells them apart, they are unordered.
std::partial_ordering compare_ages(const Age& a, const Age& b);

}  // namespace cairnn::ckpt
