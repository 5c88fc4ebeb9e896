#include "cairnn/nn/layers.h"

namespace cairnn {

Embedding::Embedding(std::int64_t count, std::int64_t width)
    : weight_(add_parameter("weight", {count, width}, Init::glorot_uniform)) {}

Var Embedding::operator()(Tape& tape, const Var& ids) const {
  return tape.embedding(tape.parameter(weight_), ids);
}

Linear::Linear(std::int64_t inputs, std::int64_t outputs)
    : weight_(add_parameter("weight", {outputs, inputs}, Init::glorot_uniform)),
      bias_(add_parameter("bias", {outputs}, Init::zeros)) {}

Var Linear::operator()(Tape& tape, const Var& x) const {
  return tape.linear(x, tape.parameter(weight_), tape.parameter(bias_));
}

LayerNorm::LayerNorm(std::int64_t width)
    : weight_(add_parameter("weight", {width}, Init::ones)),
      bias_(add_parameter("bias", {width}, Init::zeros)) {}

Var LayerNorm::operator()(Tape& tape, const Var& x) const {
  return tape.layer_norm(x, tape.parameter(weight_), tape.parameter(bias_));
}

}  // namespace cairnn
