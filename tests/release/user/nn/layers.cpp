#include <cairnn/nn/layers.h>

using namespace cairnn;

Var use_layers(Tape& tape, const Var& ids) {
  const Embedding embedding(5, 3);
  const Rnn rnn(RnnOptions{.cell = Cell::lstm,
                           .input_size = 3,
                           .hidden_size = 4,
                           .layers = 2,
                           .dropout = 0.1,
                           .weight_dropout = 0.1});
  const Linear linear(4, 5);
  const Module* modules[] = {&embedding, &rnn, &linear};
  const Parameter& weight = embedding.weight();
  return linear(tape, rnn(tape, embedding(tape, ids)));
}
