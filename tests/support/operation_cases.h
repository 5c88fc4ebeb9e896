#pragma once

// Uses of the tape's operations, for which tests/fixtures/operations has PyTorch's results.

#include <functional>
#include <string>
#include <vector>

#include "cairnn/nn/session.h"

namespace cairnn::testing {

struct Operands {
  Var x, t;       ///< [steps, streams, 4], with the same lengths
  Var mask, ids;  ///< [steps, streams], with those too
  Var m;          ///< [other steps, streams, 4]
  Var labels;     ///< [3, streams]
  Var v;          ///< [streams, 4]
  Var w;          ///< [4, 4]
};

inline std::vector<Field> operand_fields() {
  return {{"x", DType::f32, 5, {4}, "x_lengths"},
          {"t", DType::f32, 5, {4}, "x_lengths"},
          {"mask", DType::f32, 5, {}, "x_lengths"},
          {"ids", DType::i32, 5, {}, "x_lengths"},
          {"m", DType::f32, 4, {4}, "m_lengths"},
          {"labels", DType::i32, 3, {}, "label_lengths"},
          {"v", DType::f32, 0, {4}},
          {"x_lengths", DType::i32},
          {"m_lengths", DType::i32},
          {"label_lengths", DType::i32}};
}

inline Operands operands_of(const Batch& batch, const Var& w) {
  return {batch["x"], batch["t"],      batch["mask"], batch["ids"],
          batch["m"], batch["labels"], batch["v"],    w};
}

struct OperationCase {
  std::string name;
  int stream_axis;
  std::function<Var(Tape&, const Operands&)> compute;
};

inline Var row_of(Tape& tape, const Var& w, int row) {
  return tape.reshape(tape.slice(w, 0, row, row + 1), {4});
}

inline Var attend(Tape& tape, const Var& queries, const Var& memory) {
  return tape.matmul(tape.softmax(tape.matmul_transposed(queries, memory)), memory);
}

/// It is NaN on zeros, so it shows any padding that a scan lets in.
inline Scanned run_own_cell(Tape& tape, const Operands& o, bool reversed) {
  const auto cell = [&](const Var& x, const Var& h) {
    const Var norm = tape.unsqueeze(tape.sqrt(tape.sum(tape.multiply(x, x), -1)), -1);
    return tape.tanh(tape.add(tape.linear(tape.divide(x, norm), o.w), h));
  };
  return tape.scan(o.x, o.v, cell, reversed);
}

inline std::vector<OperationCase> operation_cases() {
  using O = const Operands&;
  const auto in_heads = [](Tape& k, const Var& x) {
    return k.transpose(k.transpose(k.reshape(x, {x.shape()[0], x.shape()[1], 2, 2}), 0, 1), 1, 2);
  };
  return {
      {"exp", 1, [](Tape& k, O o) { return k.exp(o.x); }},
      {"log_sqrt_abs", 1,
       [](Tape& k, O o) { return k.log(k.sqrt(k.add(k.abs(o.x), k.constant(0.5)))); }},
      {"activations", 1,
       [](Tape& k, O o) { return k.add(k.tanh(o.x), k.multiply(k.sigmoid(o.x), k.relu(o.x))); }},
      {"broadcast", 1,
       [](Tape& k, O o) {
         const Var top = k.multiply(k.subtract(o.v, o.x), row_of(k, o.w, 0));
         return k.scale(k.divide(top, k.add(k.exp(o.v), k.constant(1))), -2);
       }},
      {"where", 1, [](Tape& k, O o) { return k.where(o.mask, o.x, 3); }},
      {"detach", 1,
       [](Tape& k, O o) {
         return k.add(k.multiply(o.x, k.detach(o.x)), k.unsqueeze(k.to_float(o.ids), -1));
       }},
      {"linear", 1, [](Tape& k, O o) { return k.linear(o.x, o.w, row_of(k, o.w, 1)); }},
      {"embedding", 1, [](Tape& k, O o) { return k.embedding(o.w, o.ids); }},
      {"layer_norm", 1,
       [](Tape& k, O o) { return k.layer_norm(o.x, row_of(k, o.w, 0), row_of(k, o.w, 1)); }},
      {"slice", 1, [](Tape& k, O o) { return k.slice(k.slice(o.x, 0, 1), -1, 1, -1); }},
      {"differences", 1,
       [](Tape& k, O o) { return k.subtract(k.slice(o.x, 0, 1), k.slice(o.x, 0, 0, -1)); }},
      {"transpose", 0, [](Tape& k, O o) { return k.transpose(k.transpose(o.x, 0, 1), 1, 2); }},
      {"reshape", 1,
       [](Tape& k, O o) {
         return k.transpose(k.reshape(o.x, {o.x.shape()[0], o.x.shape()[1], 2, 2}), 2, 3);
       }},
      {"concat", 1,
       [](Tape& k, O o) {
         return k.concat({o.x, o.t});
       }},
      {"prepend", 1,
       [](Tape& k, O o) {
         return k.concat({k.unsqueeze(o.v, 0), o.x}, 0);
       }},
      {"sum", 0, [](Tape& k, O o) { return k.sum(o.x, 0); }},
      {"mean", 0, [](Tape& k, O o) { return k.mean(o.x, 0); }},
      {"max", 0, [](Tape& k, O o) { return k.max(o.x, 0); }},
      {"mean_of_features", 1, [](Tape& k, O o) { return k.mean(o.x, -1); }},
      {"masked_sum", 0, [](Tape& k, O o) { return k.sum(o.x, 0, o.mask); }},
      {"masked_mean", 0, [](Tape& k, O o) { return k.mean(o.x, 0, o.mask); }},
      {"masked_max", 0, [](Tape& k, O o) { return k.max(o.x, 0, o.mask); }},
      {"last_step", 0, [](Tape& k, O o) { return k.last_step(o.x); }},
      {"lengths", 0,
       [](Tape& k, O o) { return k.multiply(o.v, k.unsqueeze(k.to_float(k.lengths(o.x)), 1)); }},
      {"softmax", 1, [](Tape& k, O o) { return k.softmax(o.x, 0); }},
      {"masked_softmax", 1, [](Tape& k, O o) { return k.softmax(o.x, 0, o.mask); }},
      {"argmax", 1, [](Tape& k, O o) { return k.embedding(o.w, k.argmax(o.x)); }},
      {"attention", 0,
       [](Tape& k, O o) { return attend(k, k.transpose(o.x, 0, 1), k.transpose(o.m, 0, 1)); }},
      {"two_heads", 0, [=](Tape& k, O o) { return attend(k, in_heads(k, o.x), in_heads(k, o.m)); }},
      {"shared_matmul", 0, [](Tape& k, O o) { return k.matmul(k.transpose(o.x, 0, 1), o.w); }},
      {"own_cell", 1, [](Tape& k, O o) { return run_own_cell(k, o, false).y; }},
      {"own_cell_last", 1, [](Tape& k, O o) { return run_own_cell(k, o, false).last; }},
      {"own_cell_reversed", 1, [](Tape& k, O o) { return run_own_cell(k, o, true).y; }},
      {"all_but_last", 1, [](Tape& k, O o) { return k.exp(k.slice(o.x, 0, 0, -1)); }},
  };
}

}  // namespace cairnn::testing
