#pragma once

#include <vector>

#include "products.h"

namespace cairnn::cpu {

/// How one time step is divided among tasks. With a single part of the units, streams never meet,
/// and a task runs through all steps alone. Otherwise the team meets after each stage of each
/// step, and each core keeps only its part of the recurrent weights in its cache.
struct StepGrid {
  int stream_parts = 1;
  int unit_parts = 1;

  int tasks() const { return stream_parts * unit_parts; }
};

/// One recurrent layer: its packed weights and its activations. Row t * streams + b of a sequence
/// belongs to stream b at step t.
class RnnLayer {
 public:
  /// spec.layers is not used.
  RnnLayer(const Products& products, const RnnSpec& spec);

  void set_weights(const RnnWeights& weights);

  /// Either a matrix or, for one-hot input, ids.
  struct Input {
    Matrix x;
    const std::int32_t* ids = nullptr;
  };

  /// h and c [streams, hidden] are the state to start from and to replace. y may be absent.
  void forward(const Input& input, Matrix h, Matrix c, Matrix y);
  Matrix output() const { return h_.from(spec_.streams); }
  /// dx may be absent.
  void backward(const Input& input, Matrix dy, Matrix dx, const RnnWeights& gradients);

 private:
  /// Gates whose recurrent products are made together, in the forward pass.
  struct ForwardStage {
    Stage stage;
    Index first_gate;
    Index gates;
    Index units;  ///< in a panel, which holds each of the gates for them
    Packed weights;
  };
  /// Gates whose gradients lie side by side, in the backward pass.
  struct Segment {
    Index first_gate;
    Index gates;
    Index first_slot;
    Packed weights;
  };

  void lay_out_weights();
  StepGrid choose_grid(Index unit_panels) const;
  Index row_of(Index step, Index stream) const { return step * spec_.streams + stream; }
  Index gate_columns() const { return gate_count(spec_.cell) * spec_.hidden_size; }
  /// Without training, only a chunk of steps is kept.
  Matrix gates_at(Index step, Index stream) const {
    return gates_.from(row_of(spec_.training ? step : step % chunk_steps_, stream));
  }
  CellBlock block_at(Index step, Range streams, Index first_unit, Index units) const;

  void pack_recurrent(const ForwardStage& stage, Matrix weight, Range panels) const;
  Products::Linear input_product(const Input& input, Index step, Index stream, Index rows) const;
  void forward_stage(int task, const ForwardStage& stage, Index step, const Input& input,
                     Matrix y) const;

  Products::Linear input_gradient(Matrix dx, Index step, Index stream, Index rows) const;
  void backward_stage(int task, Stage stage, Index step, Matrix dy) const;
  void add_weight_gradients(const Input& input, const RnnWeights& gradients) const;
  void add_table_gradient(const std::int32_t* ids, const RnnWeights& gradients) const;

  const Products& products_;
  const Simd& simd_;
  Team& team_;
  RnnSpec spec_;

  std::vector<ForwardStage> stages_;
  std::vector<Segment> segments_;
  Packed input_weights_;
  Packed input_weights_back_;
  Buffer packed_;          ///< the memory of all the above
  Buffer table_;           ///< for one-hot input, weight_ih transposed
  Buffer table_gradient_;  ///< and its gradient
  Buffer bias_;            ///< bias_ih + bias_hh, but with a GRU's b_hn in a fourth slot

  StepGrid forward_grid_;
  StepGrid backward_grid_;
  /// Whether each task makes its streams' input products step by step. Where weights are small,
  /// that keeps the gates in its cache. Otherwise they are hoisted out of chunks of steps.
  bool inputs_in_step_ = false;
  Index chunk_steps_ = 1;

  Buffer gates_;
  Buffer h_, c_;  ///< the initial state, and then each step's
  Buffer carry_;
};

}  // namespace cairnn::cpu
