#include <cairnn/nn/tape.h>

using namespace cairnn;

struct OwnOperation : Operation {
  Shape output_shape(std::span<const Shape> inputs) const override {
    return Operation::output_shape(inputs);
  }
  void forward(Device&, Stream&, std::span<const Tensor>, const Tensor&) override {}
  void backward(Device&, Stream&, std::span<const Tensor>, const Tensor&, const Tensor&,
                std::span<const Tensor>) override {}
  bool capturable() const override { return Operation::capturable(); }
};

Loss use_tape(Tape& tape, const Parameter& parameter, const CarriedState& state) {
  Var x;
  if (!x && tape.training()) x = tape.parameter(parameter);
  const Shape& shape = x.shape();
  const DType dtype = x.dtype();
  x = tape.embedding(x, x);
  x = tape.linear(x, x);
  x = tape.linear(x, x, x);
  const Tape::RnnLayer layers[] = {{.weight_ih = x, .weight_hh = x, .bias_ih = x, .bias_hh = x}};
  x = tape.rnn(Cell::gru, x, layers, state, nullptr);
  x = tape.rnn(Cell::lstm, x, layers, state, &state, 1);
  x = tape.dropout(x, 0.1);
  x = tape.weight_dropout(x, 0.1);
  x = tape.unary(Unary::tanh, x);
  x = tape.binary(Binary::multiply, x, x);
  x = tape.add(x, x);
  x = tape.scale(x, 0.5);
  x = tape.concat({x, x});
  x = tape.apply(std::make_unique<OwnOperation>(), {x});
  return tape.softmax_loss(x, x);
}
