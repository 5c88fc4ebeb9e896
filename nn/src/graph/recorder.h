#pragma once

// A model's forward runs once, and leaves a fixed list of device work on fixed memory. The backward
// pass is derived from that list once, and every batch replays both. Invariant: nothing that is
// replayed allocates, or depends on a value on the host, so it can be captured as a CUDA graph.

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/rnn_plan.h"
#include "cairnn/nn/tape.h"
#include "graph/layout.h"
#include "graph/program.h"

namespace cairnn {

/// A flat buffer of values. Whoever changes them raises the version, so that plans repack.
struct Weights {
  Array values;
  std::uint64_t version = 1;
};

struct RecorderOptions {
  std::int64_t streams = 1;
  /// Laid out as the weights. Given, the tape trains, and its backward pass adds to them.
  Tensor gradients;
  std::uint64_t seed = 0;
  std::int64_t first_stream = 0;  ///< this replica's place in the global batch
  /// Given, it is called during the backward pass with each finished range of `gradients`, until
  /// they are all covered.
  std::function<void(const Tensor&)> on_gradients;
};

/// The machinery behind a Tape: it owns the activations, plans and carried state, derives the
/// backward pass once, and replays both. The device, layout and weights must outlive it.
class Recorder {
 public:
  /// Adds an operation's backward work, given its output's gradient.
  using Derivative = std::function<void(const Tensor& output_gradient)>;

  Recorder(Device& device, const Layout& layout, const Weights& weights, RecorderOptions options);

  // For whoever runs the tape.

  Tape tape() { return Tape(*this); }
  /// A tensor that the caller fills before each run.
  Var input(const Shape& shape, DType dtype);
  /// Ends a recording, deriving the backward pass if it trains. Each run then adds the loss's sum
  /// and count to `totals` [2], and those of the metrics to metric_totals().
  void finish(const Loss& loss, const Tensor& totals);
  /// `batch_count` keys the dropout masks.
  void run(std::uint32_t batch_count = 0);
  const Tensor& value(const Var& var) const;
  const std::vector<std::string>& metric_names() const { return metric_names_; }
  /// A sum and a count for each name; absent if there is none. The caller zeroes it.
  const Tensor& metric_totals() const { return metric_totals_; }
  /// Kernels trust their ids, so this throws InputError for one that `input` must not hold.
  void require_known_ids(const Var& input, const std::int32_t* host_ids) const;
  const Tensor& carried() const { return carried_.tensor(); }
  void zero_carried();
  /// In the order of the forward pass.
  const std::vector<RnnChoice>& rnn_plans() const { return rnn_plans_; }

  // For the operations.

  static Recorder& of(Tape& tape) { return tape.recorder_; }
  Device& device() { return device_; }
  Kernels& kernels() { return device_.kernels(); }
  const RecorderOptions& options() const { return options_; }
  bool training() const { return static_cast<bool>(options_.gradients); }
  Var parameter(const Parameter& parameter);
  bool is_parameter(const Var& var) const { return node(var).parameter != nullptr; }
  void limit_ids(const Var& ids, std::int64_t count, bool may_be_negative = false);
  void add_metric(const std::string& name, const Var& weighted_values, const Var& weights);
  /// One layer's part of a carried state, or several layers'. Each is handed out once.
  Tensor claim_state(const CarriedState& state, std::int64_t first_layer, std::int64_t layers);
  DropoutMask next_mask(double rate, std::int64_t first_stream);
  std::unique_ptr<RnnPlan> make_rnn(const RnnSpec& spec);
  Tensor scratch(const Shape& shape, DType dtype = DType::f32);
  /// Makes an operation's output. `derivative` is called once, if a gradient reaches it.
  Var output(const Shape& shape, std::vector<Var> inputs);
  void set_derivative(const Var& output, Derivative derivative);
  void emit(std::function<void()> work, bool capturable = true);
  /// Work to repeat only after the weights have changed.
  void emit_packing(std::function<void()> work) { packing_.append(std::move(work)); }

  // For derivatives. Each returns an absent tensor if `var` needs no gradient.

  /// A tensor for the operation to overwrite with its share of var's gradient.
  Tensor gradient_to_overwrite(const Var& var);
  /// A tensor for the operation to add its share to.
  Tensor gradient_to_add_to(const Var& var);
  /// Makes `share`, which no one else will change, part of var's gradient without a copy.
  void adopt_gradient(const Var& var, const Tensor& share);

 private:
  struct Node {
    Tensor value;
    Tensor gradient;
    bool needs_gradient = false;
    const Parameter* parameter = nullptr;
    std::vector<Var> inputs;
    Derivative derivative;
    std::pair<std::int64_t, std::int64_t> ids{std::numeric_limits<std::int64_t>::min(),
                                              std::numeric_limits<std::int64_t>::max()};
  };

  Var add_node(Node added);
  const Node& node(const Var& var) const;
  void derive_backward(const Var& loss);
  /// For each entry of the layout, the first operation that reads it: its backward work is the last
  /// to add to that gradient.
  std::vector<int> first_readers() const;
  void announce(std::vector<int>& first_readers, int derived_down_to, bool last);

  Device& device_;
  const Layout& layout_;
  const Weights& weights_;
  RecorderOptions options_;
  std::vector<Array> arrays_;
  Array carried_;
  Array batch_count_;
  std::uint64_t masks_ = 0;
  std::vector<RnnChoice> rnn_plans_;
  std::vector<Node> nodes_;
  std::set<std::pair<const CarriedState*, std::int64_t>> claimed_states_;
  std::vector<std::pair<Tensor, Tensor>> pending_sums_;
  std::vector<std::string> metric_names_;
  std::vector<Tensor> metric_terms_;  // for each name, what its sum and its count add up
  Tensor metric_totals_;
  Program packing_;
  Program program_;
  std::uint64_t packed_version_ = 0;
};

}  // namespace cairnn
