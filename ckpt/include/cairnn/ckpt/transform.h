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
};

/// The tensors that are not bit-identical: mismatches first, then the largest differences.
std::vector<Difference> diff(const Reader& first, const Reader& second);

/// Writes a checkpoint of the weights' means, summed in float64, taking averaged weights where
/// there are any. Integer tensors, the step and the side files are the last input's. Throws
/// MismatchError unless all have the same weights, and InputError if `output` exists.
void average(const std::vector<Path>& checkpoints, const Path& output);

/// Streams each numeric or boolean tensor into one safetensors file, which appears whole or not
/// at all. Returns the keys of the tensors that it left out.
std::vector<std::string> convert(const Reader& checkpoint, const Path& output);

}  // namespace cairnn::ckpt
