#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cairnn/nn/tape.h"
#include "graph/id_checks.h"

namespace cairnn {

/// What a Var's axes mean, and so which of its elements are padding.
struct Axes {
  /// -1 if it has none. With one stream it is only a guess, since any axis of size 1 would do; the
  /// rest then holds without it.
  int stream_axis = -1;
  bool may_be_absent = false;  ///< whether a short batch may lack some of its streams
  std::array<Var, Shape::kMaxRank> lengths = {};  ///< each is i32 [streams], or absent

  bool has_lengths() const { return lengths[0] || lengths[1] || lengths[2] || lengths[3]; }
  bool has_padding() const { return may_be_absent || has_lengths(); }
};

/// How a Var was made. The comments give Origin's inputs, and then its integers.
enum class Op {
  input,
  parameter,
  constant,
  embedding,     ///< table, ids
  linear,        ///< x, weight, bias
  normalize,     ///< x
  unary,         ///< x; a Unary
  map,           ///< a, and perhaps b; a Map
  view,          ///< x, in another shape
  transpose,     ///< x; two axes
  slice,         ///< x; axis, begin, end
  concat,        ///< parts; axis
  broadcast,     ///< x, and a Var that has the new sizes
  repad,         ///< x, with other lengths
  full_lengths,  ///< a sequence
  cut_lengths,   ///< two lengths, and the Var that they are cut for; its axis, skipped, most
  ones,          ///< a Var that has the sizes
  last_step,     ///< x
  reduce,        ///< x; a Reduction, whether it is a mean, and the axes
  softmax,       ///< x; axis
  argmax,        ///< x
  matmul,        ///< a, b; whether b is transposed
  rnn,           ///< see RnnUse
  rnn_state,     ///< the y of its call; 0 for h and 1 for c
  opaque,        ///< what no export can follow
};

struct RnnUse;

struct Origin {
  Op op = Op::input;
  std::vector<Var> inputs = {};  ///< some may be absent
  std::vector<std::int64_t> integers = {};
  std::vector<float> floats = {};  ///< a constant's values, or an operation's constant
  std::string name = {};           ///< of an input, or of what is opaque
  std::shared_ptr<const RnnUse> rnn = {};
};

struct Node {
  /// Adds an operation's backward work, given its output's gradient, which it may overwrite.
  using Derivative = std::function<void(const Tensor& output_gradient)>;
  /// Adds an operation's forward work, given its output, which has memory by then.
  using Deferred = std::function<void(const Var& output)>;

  Tensor value;  ///< only a shape while the node is deferred
  Axes axes = {};
  Origin origin = {};
  const Parameter* parameter = nullptr;
  bool needs_gradient = false;
  Tensor gradient = {};
  Derivative derivative = {};
  Deferred deferred = {};
  bool has_loss = false;  ///< whether a softmax loss takes it as its logits
  IdSources ids = {};
  /// For lengths: the node that they were first cut from, and the most that one can be.
  int lengths_root = -1;
  std::int64_t longest = 0;
};

}  // namespace cairnn
