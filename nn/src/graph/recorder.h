#pragma once

// A model's forward runs once, and leaves a fixed list of device work on fixed memory. The backward
// pass is derived from that list once, and every batch replays both. Invariant: nothing that is
// replayed allocates, and on a GPU nothing depends on a value on the host, so it can be captured as
// a CUDA graph. Lengths are values like any other, so they change without a new recording.

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/rnn_plan.h"
#include "cairnn/nn/metrics.h"
#include "cairnn/nn/model.h"
#include "graph/layout.h"
#include "graph/node.h"
#include "graph/padded.h"
#include "graph/program.h"

namespace cairnn {

inline constexpr const char* kLoss = "loss";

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
  /// Given, it sums a tensor over the replicas, in place, for the work that follows.
  std::function<void(const Tensor&)> sum_over_replicas;
  std::set<const Parameter*> frozen;
  bool may_be_short = false;  ///< whether a batch may lack some streams
};

/// The machinery behind a Tape: it owns the activations, plans and carried state, derives the
/// backward pass once, and replays both. The device, layout and weights must outlive it.
class Recorder {
 public:
  Recorder(Device& device, const Layout& layout, const Weights& weights, RecorderOptions options);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  // For whoever runs the tape.

  Tape tape() { return Tape(*this); }
  /// A tensor that the caller fills before each run.
  Var input(const std::string& name, const Shape& shape, DType dtype, const Axes& axes);
  /// All inputs, by their names.
  Batch batch();
  static Var field_of(const Batch& batch, std::string_view name);
  /// i32 [1]: how many streams the batch has, if some may be absent. The caller fills it.
  const Tensor& present_streams() const { return present_.tensor(); }
  /// Throws InputError for an id that an input must not hold.
  /// `on_host` gives any input in host memory, by its node.
  void require_known_ids(const std::function<Padded(int)>& on_host) const;
  /// Ends a recording, deriving the backward pass if it trains. Each run then adds the loss's sum
  /// and count to `totals` [2], and those of the metrics to metric_totals().
  void finish(const Loss& loss, const Tensor& totals);
  /// `batch_count` keys the dropout masks.
  void run(std::uint32_t batch_count = 0);
  const std::vector<std::string>& metric_names() const { return metric_names_; }
  /// A sum and a count for each name; absent if there is none. The caller zeroes it.
  const Tensor& metric_totals() const { return metric_totals_; }
  /// Gives a loss of several terms the value that follows from their means over many batches.
  void combine_loss_terms(Metrics& metrics) const;
  /// Whether the loss is one cross-entropy on a plain BatchSource, as all were in release 0.1.
  bool has_released_loss() const { return has_released_loss_; }
  const Tensor& carried() const { return carried_.tensor(); }
  void zero_carried();
  /// In the order of the forward pass.
  const std::vector<RnnChoice>& rnn_plans() const { return rnn_plans_; }

  // For the operations.

  static Recorder& of(Tape& tape) { return tape.recorder_; }
  Device& device() { return device_; }
  Kernels& kernels() { return device_.kernels(); }
  StridedKernels& strided() { return kernels().strided(); }
  const RecorderOptions& options() const { return options_; }
  bool training() const { return static_cast<bool>(options_.gradients); }

  const std::deque<Node>& nodes() const { return nodes_; }
  static int index_of(const Var& var) { return var.index_; }
  /// Throws InputError for a Var that is empty or of another tape.
  const Node& node(const Var& var) const;
  Node& node(const Var& var) { return const_cast<Node&>(std::as_const(*this).node(var)); }
  /// A deferred output's work is recorded now, so a result must be asked for before the first run.
  const Tensor& value(const Var& var);
  /// An absent Var has an absent tensor.
  Tensor value_if(const Var& var) { return var ? value(var) : Tensor{}; }
  const Axes& axes(const Var& var) const { return node(var).axes; }
  Padded padded(const Var& var) { return padded(value(var), axes(var)); }
  Padded padded(const Tensor& tensor, const Axes& axes);

  Var parameter(const Parameter& parameter);
  bool is_parameter(const Var& var) const { return node(var).parameter != nullptr; }
  /// Makes an operation's output. An f32 one needs a gradient if any input does.
  Var output(const Shape& shape, const Axes& axes, Origin origin, DType dtype = DType::f32);
  /// Likewise, on memory that is there already.
  Var output_in(const Tensor& value, const Axes& axes, Origin origin);
  /// Likewise, but it gets its memory and its work only when its value is first asked for. Until
  /// then, an operation that takes it may do that work as a part of its own.
  Var deferred_output(const Shape& shape, const Axes& axes, Origin origin,
                      Node::Deferred emit_work);
  /// It is called once, if a gradient reaches the output.
  void set_derivative(const Var& output, Node::Derivative derivative);
  Tensor scratch(const Shape& shape, DType dtype = DType::f32);
  Tensor upload(const Shape& shape, DType dtype, const void* values);
  void emit(std::function<void()> work, bool capturable = true);
  /// Work to repeat only after the weights have changed.
  void emit_packing(std::function<void()> work) { packing_.append(std::move(work)); }

  void limit_ids(const Var& ids, const IdRange& range);
  void add_metric(const std::string& name, const Var& totals);
  /// One layer's part of a carried state, or several layers'. Each is handed out once.
  Tensor claim_state(const CarriedState& state, std::int64_t first_layer, std::int64_t layers);
  DropoutMask next_mask(double rate, std::int64_t first_stream, bool locked = false);
  RnnPlan& make_rnn(const RnnSpec& spec);
  RnnPass& make_pass(RnnPlan& plan) { return *passes_.emplace_back(plan.make_pass()); }
  /// What equal requests share, by a key that describes them.
  using Key = std::vector<std::int64_t>;
  std::map<Key, RnnPlan*>& shared_plans() { return shared_plans_; }
  std::map<Key, Var>& shared_lengths() { return shared_lengths_; }

  // For derivatives. Each returns an absent tensor if `var` needs no gradient.

  bool needs_gradient(const Var& var) const { return var && node(var).needs_gradient; }
  /// A tensor for the operation to overwrite with its share of var's gradient.
  Tensor gradient_to_overwrite(const Var& var);
  /// A tensor for the operation to add its share to.
  Tensor gradient_to_add_to(const Var& var);
  /// Makes `share`, which no one else will change, part of var's gradient without a copy.
  void adopt_gradient(const Var& var, const Tensor& share);
  /// Whether this gradient of a loss's totals is known to be 1 for the sum.
  bool is_unit_seed(const Tensor& gradient) const { return gradient.data == unit_seed_.data; }

 private:
  Var add_node(Node added);
  /// Returns the batch's sum and count, and gives each term its gradient.
  Tensor weigh_terms(const Loss& loss);
  void derive_backward();
  /// For each entry of the layout, the node that first stands for it. Once the backward pass is
  /// down to there, that gradient is finished.
  std::vector<int> first_parameter_nodes() const;
  void announce(std::vector<int>& first_uses, int derived_down_to, bool last);

  Device& device_;
  const Layout& layout_;
  const Weights& weights_;
  RecorderOptions options_;
  std::vector<Array> arrays_;
  Array carried_;
  Array batch_count_;
  Array present_;
  std::uint64_t masks_ = 0;
  std::deque<Node> nodes_;
  std::map<std::string, Var, std::less<>> inputs_;
  std::vector<IdLimit> id_limits_;
  std::set<std::pair<const CarriedState*, std::int64_t>> claimed_states_;
  std::vector<std::unique_ptr<RnnPlan>> plans_;
  std::vector<std::unique_ptr<RnnPass>> passes_;
  std::vector<RnnChoice> rnn_plans_;
  std::map<Key, RnnPlan*> shared_plans_;
  std::map<Key, Var> shared_lengths_;

  std::vector<std::pair<Var, Tensor>> pending_sums_;
  /// The nodes whose gradient the derivative at hand has yet to write.
  std::set<int> unwritten_;
  Tensor unit_seed_;
  std::vector<double> term_weights_;  // if there are several
  bool has_released_loss_ = false;
  std::vector<std::string> metric_names_;
  std::vector<Var> metrics_;
  Tensor metric_totals_;

  Program packing_;
  Program program_;
  std::uint64_t packed_version_ = 0;
};

}  // namespace cairnn
