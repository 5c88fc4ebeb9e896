#pragma once

#include <cstdint>
#include <memory>

#include "cairnn/core/tensor.h"

namespace cairnn {

/// With a = W_ih x + b_ih and b = W_hh h + b_hh, cut into gates in PyTorch's order:
enum class Cell {
  rnn,               ///< h' = tanh(a + b)
  lstm,              ///< gates i, f, g, o: c' = f c + i g, h' = o tanh(c')
  gru,               ///< gates r, z, n: n = tanh(a_n + r b_n), h' = z h + (1 - z) n
  gru_reset_before,  ///< as gru, but n = tanh(a_n + W_hn (r h) + b_hn), as in TensorFlow
  rnn_relu,          ///< h' = max(0, a + b)
  /// As lstm, but each of the two products is layer-normalised and multiplied by a gain before its
  /// bias is added, and h' = o tanh(gain_c norm(c') + bias_c). From Ba, Kiros and Hinton, 2016.
  layer_norm_lstm,
};

enum class Unary { tanh, sigmoid, relu };
enum class Binary { add, subtract, multiply };

// The calls that take these are the library's own.
class RnnPlan;
class StridedKernels;
struct RnnSpec;
struct DropoutMask;
struct AdamUpdate;
struct LinearLoss;

/// A device's arithmetic. Tensors are f32 unless said, aligned only to their element, and checked
/// by the caller. Calls queue on the compute stream and repeat bit for bit. Once a call has run
/// with given shapes, it can be captured with them and allocates nothing.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual std::unique_ptr<RnnPlan> make_rnn(const RnnSpec& spec) = 0;
  /// Whether one plan runs a stack's layers side by side, so that cutting the stack up costs time.
  /// Only such a plan takes dropout between its layers.
  virtual bool overlaps_layers(const RnnSpec& /*spec*/) const { return false; }
  virtual StridedKernels& strided() = 0;

  /// With p = (starts[b] + t) mod n: inputs[t, b] = tokens[p], targets[t, b] = tokens[(p + 1) mod
  /// n]. tokens is u8, u16 or i32 [n]; starts is i64 [streams]; the outputs are i32.
  virtual void gather_windows(const Tensor& tokens, const Tensor& starts, const Tensor& inputs,
                              const Tensor& targets) = 0;

  /// y[i] = table[ids[i]], for i32 ids.
  virtual void embedding(const Tensor& table, const Tensor& ids, const Tensor& y) = 0;
  /// dtable[ids[i]] += dy[i].
  virtual void embedding_backward(const Tensor& ids, const Tensor& dy, const Tensor& dtable) = 0;

  /// y = x weight^T + bias, with weight [out, in]. The bias may be absent.
  virtual void linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const Tensor& y) = 0;
  /// Overwrites dx and adds to dweight and dbias. Each of the three may be absent.
  virtual void linear_backward(const Tensor& x, const Tensor& weight, const Tensor& dy,
                               const Tensor& dx, const Tensor& dweight, const Tensor& dbias) = 0;

  /// x has rank 3 and may be y. The same call on a gradient is the backward pass.
  virtual void dropout(const DropoutMask& mask, const Tensor& x, const Tensor& y) = 0;

  /// In the pointwise calls all tensors have one size, and the output may be an input.
  virtual void unary(Unary op, const Tensor& x, const Tensor& y) = 0;
  virtual void unary_backward(Unary op, const Tensor& y, const Tensor& dy, const Tensor& dx) = 0;
  virtual void binary(Binary op, const Tensor& a, const Tensor& b, const Tensor& y) = 0;
  virtual void scale(float factor, const Tensor& x, const Tensor& y) = 0;

  /// Copies `count` columns between matrices with equally many rows.
  virtual void copy_columns(const Tensor& from, std::int64_t from_column, const Tensor& to,
                            std::int64_t to_column, std::int64_t count) = 0;

  /// Overwrites totals [2] with the sum of the rows' cross-entropies and their count, and dlogits,
  /// if given, with the gradient of that sum. A row whose i32 target is negative is left out.
  void softmax_loss(const Tensor& logits, const Tensor& targets, const Tensor& totals,
                    const Tensor& dlogits) {
    weighted_softmax_loss(logits, targets, {}, totals, dlogits);
  }
  /// Likewise, but each row's loss is times its weight, and it counts as that weight without its
  /// sign. One of weight 0 is left out.
  virtual void weighted_softmax_loss(const Tensor& logits, const Tensor& targets,
                                     const Tensor& weights, const Tensor& totals,
                                     const Tensor& dlogits) = 0;
  /// The same loss of a linear layer, whose logits it makes a block of rows at a time.
  virtual void linear_softmax_loss(const LinearLoss& problem) = 0;

  virtual void adam_update(const AdamUpdate& update) = 0;
};

}  // namespace cairnn
