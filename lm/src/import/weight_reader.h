#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"
#include "cairnn/core/error.h"

namespace cairnn::lm {

/// A whole checkpoint whose numbers cannot be used.
class NonFiniteWeights : public Error {
 public:
  using Error::Error;
};

/// Reads a checkpoint's tensors as F32. It notes those that are not finite, so that one error can
/// name them all.
class WeightReader {
 public:
  /// `checkpoint` must outlive it.
  explicit WeightReader(const ckpt::Reader& checkpoint) : checkpoint_(checkpoint) {}

  const ckpt::Reader& checkpoint() const { return checkpoint_; }

  /// Any floating-point tensor. Throws InputError for another type.
  std::vector<float> weights(const std::string& key) { return read(key, bad_weights_); }
  /// The same for Adam's state, which a run can do without.
  std::vector<float> moments(const std::string& key) { return read(key, bad_moments_); }
  /// Checks a weight that was computed from stored ones.
  void check(const std::string& name, std::span<const float> values);

  /// Throws NonFiniteWeights if any so far was not finite.
  void require_finite(const std::string& way_out = "use an earlier checkpoint") const;

 private:
  /// What is wrong with each tensor, by its key.
  using Faults = std::map<std::string, std::string>;

  std::vector<float> read(const std::string& key, Faults& faults) const;

  const ckpt::Reader& checkpoint_;
  Faults bad_weights_, bad_moments_;
};

}  // namespace cairnn::lm
