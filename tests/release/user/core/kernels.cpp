#include <cairnn/core/kernels.h>

using namespace cairnn;

// The calls that take RnnSpec, DropoutMask or AdamUpdate are the library's own.
void use_kernels(Kernels& kernels, const Tensor& x) {
  const Cell cells[] = {Cell::rnn, Cell::lstm, Cell::gru, Cell::gru_reset_before};
  kernels.gather_windows(x, x, x, x);
  kernels.embedding(x, x, x);
  kernels.embedding_backward(x, x, x);
  kernels.linear(x, x, x, x);
  kernels.linear_backward(x, x, x, x, x, x);
  for (const Unary op : {Unary::tanh, Unary::sigmoid, Unary::relu}) {
    kernels.unary(op, x, x);
    kernels.unary_backward(op, x, x, x);
  }
  for (const Binary op : {Binary::add, Binary::subtract, Binary::multiply})
    kernels.binary(op, x, x, x);
  kernels.scale(0.5F, x, x);
  kernels.copy_columns(x, 0, x, 0, 1);
  kernels.softmax_loss(x, x, x, x);
}
