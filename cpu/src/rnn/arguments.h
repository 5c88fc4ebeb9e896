#pragma once

#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "rnn/schedule.h"

namespace cairnn::cpu {

/// A single call's arguments, in the terms of layers and passes. All of it throws InputError for
/// what does not fit.
class CheckedArguments {
 public:
  explicit CheckedArguments(const RnnArguments& arguments);
  CheckedArguments(const CheckedArguments&) = delete;
  CheckedArguments& operator=(const CheckedArguments&) = delete;

  const RnnSpec& spec() const { return spec_; }
  const Batch& batch() const { return batch_; }
  Index rows() const { return rows_; }

  /// The weights or their gradients, for each direction of each layer.
  std::vector<RnnWeights> by_layer(std::span<const Tensor> flat, bool may_be_absent) const;
  void check(const RnnValues& values, bool is_written) const;

 private:
  void unpack(std::span<const std::int64_t> batch_sizes);

  RnnSpec spec_;
  bool bias_;
  Batch batch_;
  Index rows_ = 0;
  std::vector<std::int32_t> lengths_;
  std::vector<Index> first_rows_;
};

}  // namespace cairnn::cpu
