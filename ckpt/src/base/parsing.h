// What the parsers of all formats share: their limits, their errors, and their budgets.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "cairnn/ckpt/reader.h"

namespace cairnn::ckpt {

/// Limits that every format's parser holds its input to.
inline constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
inline constexpr std::size_t kMaxTensors = 1'000'000;
inline constexpr std::size_t kMaxRank = 32;
inline constexpr std::size_t kMaxSlices = 4096;  ///< of one tensor

/// What a parser throws, since it does not know its file's name. See naming_file.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class EndsEarly : public Malformed {
 public:
  EndsEarly() : Malformed("it ends before its contents do") {}
};

/// The same for a file that may be whole, but is over a limit or of a kind that is not read. The
/// message goes on from the file's name: what it is, and the way out.
class Unsupported : public InputError {
 public:
  using InputError::InputError;
};

inline void require(bool condition, const char* problem) {
  if (!condition) throw Malformed(problem);
}

/// Throws Unsupported, naming the limit, if `count` is over it.
inline void require_at_most(std::uint64_t count, std::uint64_t limit, const char* what) {
  if (count > limit) {
    throw Unsupported(
        fmt::format("is over the limit of {} {}; save less in one file, or only its tensors "
                    "(docs/file-limits.md has the limits)",
                    limit, what));
  }
}

[[noreturn]] inline void throw_damaged(const Path& file, std::string_view problem) {
  throw DamagedError(
      fmt::format("{} cannot be read: {}; copy or download it again, or use another "
                  "checkpoint",
                  file.string(), problem));
}

/// Runs `parse`, and turns Malformed into a DamagedError, and Unsupported into an InputError, that
/// names `file`.
template <typename Parse>
auto naming_file(const Path& file, const Parse& parse) {
  try {
    return parse();
  } catch (const Malformed& error) {
    throw_damaged(file, error.what());
  } catch (const Unsupported& error) {
    throw InputError(file.string() + " " + error.what());
  }
}

/// Throws Malformed for a negative extent or an overflow, and Unsupported for too many axes.
inline std::uint64_t checked_bytes(std::uint64_t element_bytes, const Shape& shape) {
  require_at_most(shape.size(), kMaxRank, "axes in a tensor");
  constexpr std::uint64_t kMaxBytes = std::uint64_t{1} << 56;
  std::uint64_t bytes = element_bytes;
  for (const std::int64_t extent : shape) {
    require(extent >= 0, "a tensor has a negative extent");
    const auto factor = std::max<std::uint64_t>(extent, 1);
    require(bytes <= kMaxBytes / factor, "a tensor's shape is absurdly large");
    bytes *= factor;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

/// A running total that is held to a limit, so that a file is refused before it has cost more.
class Budget {
 public:
  /// `what` is the unit, for the message.
  Budget(std::uint64_t limit, const char* what) : limit_(limit), what_(what) {}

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
inline Budget description_budget(std::uint64_t bytes) {
  return {bytes, "bytes of names and descriptions"};
}

/// Compression, sharing and strides of zero let arrays be larger than their file.
inline Budget unfolding_budget(std::uint64_t file_bytes) {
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
