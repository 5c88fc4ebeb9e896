#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cairnn/nn/module.h"
#include "cairnn/nn/tape.h"

// The layers' parameters have the names and layouts of their namesakes in torch.nn.
namespace cairnn {

class Embedding : public Module {
 public:
  Embedding(std::int64_t count, std::int64_t width);

  Var operator()(Tape& tape, const Var& ids) const;
  const Parameter& weight() const { return weight_; }

 private:
  const Parameter& weight_;
};

class Linear : public Module {
 public:
  Linear(std::int64_t inputs, std::int64_t outputs);

  Var operator()(Tape& tape, const Var& x) const;

 private:
  const Parameter& weight_;
  const Parameter& bias_;
};

struct RnnOptions {
  Cell cell = Cell::lstm;
  std::int64_t input_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t layers = 1;
  double dropout = 0;         ///< on every layer's output, the last one's too
  double weight_dropout = 0;  ///< on the recurrent weights
};

/// Recurrent layers that carry their state from batch to batch. A forward pass calls it once.
class Rnn : public Module {
 public:
  explicit Rnn(const RnnOptions& options);

  /// x is [steps, streams, input_size], or i32 ids [steps, streams] that stand for one-hot rows.
  Var operator()(Tape& tape, const Var& x) const;

 private:
  RnnOptions options_;
  std::vector<std::array<const Parameter*, 4>> layers_;
  const CarriedState& h_;
  const CarriedState* c_ = nullptr;
};

}  // namespace cairnn
