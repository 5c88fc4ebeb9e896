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

/// Over the last axis.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(std::int64_t width);

  Var operator()(Tape& tape, const Var& x) const;

 private:
  const Parameter& weight_;
  const Parameter& bias_;
};

/// The state that a sequence starts from, unless the call gives one.
enum class InitialState {
  zeros,
  learned,  ///< the parameters initial_h and, for an LSTM, initial_c
  /// Where the same stream ended in the batch before. No gradient flows back to there, and a pass
  /// calls such a layer only once.
  carried,
};

struct RecurrentOptions {
  Cell cell = Cell::lstm;
  std::int64_t input_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t layers = 1;
  bool bidirectional = false;
  /// For an LSTM: unless 0, h is projected to this size, which is below hidden_size.
  std::int64_t projection_size = 0;
  bool bias = true;
  double dropout = 0;         ///< between layers
  double weight_dropout = 0;  ///< on the recurrent weights
  InitialState initial_state = InitialState::zeros;
  bool locked_dropout = false;  ///< `dropout` has one mask for all the steps of a sequence
};

/// Both are [layers * directions, streams, width]. Only an LSTM has `c`, which is never projected.
struct RecurrentState {
  Var h = {};
  Var c = {};
};

struct RecurrentInputs {
  /// A part that is absent starts as the options say. A part with one stream serves all.
  RecurrentState initial = {};
  /// i32 [steps, streams]. Not 0 zeroes the state between that step and the one before it, in both
  /// directions.
  Var resets = {};
};

struct RecurrentOutputs {
  Var y;                ///< [steps, streams, directions * width], with x's lengths
  RecurrentState last;  ///< after each sequence's own last step
};

/// Recurrent layers, as torch.nn.RNN, LSTM and GRU. A pass may call them any number of times.
class Recurrent : public Module {
 public:
  explicit Recurrent(const RecurrentOptions& options);

  /// x is [steps, streams, input_size], or i32 ids [steps, streams] that stand for one-hot rows.
  RecurrentOutputs operator()(Tape& tape, const Var& x, const RecurrentInputs& inputs = {}) const;

 protected:
  RecurrentOutputs run(Tape& tape, const Var& x, const RecurrentInputs& inputs,
                       bool with_last) const;
  double dropout() const { return options_.dropout; }
  /// A layer's output, after the options' dropout.
  Var dropped(Tape& tape, const Var& y) const;

 private:
  RecurrentOptions options_;
  std::vector<std::vector<const Parameter*>> weights_;  // for each direction of each layer
  std::array<const Parameter*, 2> learned_{};
  std::array<const CarriedState*, 2> carried_{};
};

struct RnnOptions {
  Cell cell = Cell::lstm;
  std::int64_t input_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t layers = 1;
  double dropout = 0;           ///< on every layer's output, the last one's too
  double weight_dropout = 0;    ///< on the recurrent weights
  bool locked_dropout = false;  ///< `dropout` has one mask for all of a stream's steps in a batch
};

/// For unbroken streams, such as a language model's: Recurrent with InitialState::carried, and with
/// just its output.
class Rnn : public Recurrent {
 public:
  explicit Rnn(const RnnOptions& options);

  Var operator()(Tape& tape, const Var& x) const;
  /// For streams of packed examples. `resets` are as in RecurrentInputs.
  Var operator()(Tape& tape, const Var& x, const Var& resets) const;
};

}  // namespace cairnn
