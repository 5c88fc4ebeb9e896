#pragma once

#include <cstdint>
#include <string>

#include "files/bytes.h"

// What the readers share in listing a file's contents.

namespace cairnn::ckpt {

/// A running total that is held to a limit, so that a file is refused before it has cost more.
class Allowance {
 public:
  /// `what` is the unit, for the message.
  Allowance(std::uint64_t limit, const char* what) : limit_(limit), what_(what) {}

  /// Throws Unsupported once the total is over the limit.
  void spend(std::uint64_t amount) {
    spent_ += amount > limit_ ? limit_ + 1 : amount;
    require_at_most(spent_, limit_, what_);
  }

 private:
  std::uint64_t limit_;
  const char* what_;
  std::uint64_t spent_ = 0;
};

/// For the memory that a listing takes, which shared names and shapes can make far more than its
/// file's size.
inline Allowance description_allowance(std::uint64_t bytes) {
  return {bytes, "bytes of names and descriptions"};
}

/// Compression, sharing and strides of zero let arrays be larger than their file.
inline Allowance unfolding_allowance(std::uint64_t file_bytes) {
  return {100 * file_bytes + (256 << 20), "bytes that a file of its size may unfold into"};
}

/// `name`, or "name~N" if `taken` has that: different paths can read alike, as the keys 1 and "1"
/// do. `clashes` counts the numbers that have been tried.
template <typename Map>
std::string unused_key(const Map& taken, const std::string& name, std::uint64_t& clashes) {
  std::string key = name;
  while (taken.contains(key)) key = name + "~" + std::to_string(++clashes);
  return key;
}

/// Such as a second object that was saved to the same open file.
inline LeftOut trailing_data(std::uint64_t bytes) {
  return {"(trailing data)", std::to_string(bytes) + " bytes follow what was read"};
}

}  // namespace cairnn::ckpt
