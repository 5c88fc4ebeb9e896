#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"

namespace cairnn::ckpt {

struct Difference {
  std::string key;
  /// Why the values were not compared, such as "only in the first"; empty if they were.
  std::string mismatch;
  std::uint64_t elements = 0;  ///< how many differ in any bit
  double largest = 0;          ///< infinite where a NaN differs; 0 for types that have no doubles
  bool left_out = false;       ///< it could not be read, so it may or may not differ
};

/// The tensors that are not known to be bit-identical: mismatches first, then the largest
/// differences. All that either leaves out and that may hold tensors is a mismatch, and so is
/// having no tensors at all, under an empty key. So an empty result is about the whole of both.
std::vector<Difference> diff(const Reader& first, const Reader& second);

/// The scalars, metadata and side files that differ, each with a `mismatch` such as "1 against 2".
std::vector<Difference> diff_metadata(const Reader& first, const Reader& second);

/// Writes a checkpoint of the weights' means, summed in float64, taking averaged weights where
/// there are any. Integer tensors, the step and the side files are the last input's. Throws
/// MismatchError unless all have the same weights, and InputError if `output` exists or there is
/// nothing to average. Returns all else that the inputs hold, and so the means do not cover.
[[nodiscard]] std::vector<LeftOut> average(const std::vector<Path>& checkpoints, const Path& output,
                                           const Warn& warn);
/// The same, but it warns on stderr of what may be weights and was not averaged.
void average(const std::vector<Path>& checkpoints, const Path& output);

/// Streams each numeric or boolean tensor into one safetensors file, which appears whole or not
/// at all. Returns the names of all that it left out and that may hold tensors.
std::vector<std::string> convert(const Reader& checkpoint, const Path& output);

/// All that `convert` leaves out, with the reasons: also scalars and side files.
std::vector<LeftOut> left_out_by_convert(const Reader& checkpoint);

}  // namespace cairnn::ckpt
