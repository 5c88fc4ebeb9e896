#pragma once

// A small model that uses most of what a sequence task can, with examples for it.

#include <cmath>

#include "cairnn/nn/layers.h"
#include "cairnn/nn/trainer.h"

namespace cairnn::testing {

/// Example i has 1 + 3 i mod 5 steps, unless `steps` is given. Its label is i mod 3.
inline Dataset sequence_examples(int count, int steps = 0) {
  std::vector<std::vector<float>> frames(count), levels(count);
  std::vector<std::vector<std::int32_t>> resets(count);
  std::vector<std::int32_t> labels;
  for (int i = 0; i < count; ++i) {
    labels.push_back(i % 3);
    for (int t = 0; t < (steps > 0 ? steps : 1 + 3 * i % 5); ++t) {
      for (int k = 0; k < 2; ++k)
        frames[i].push_back(std::sin(static_cast<float>(7 * i + 3 * t + k)) +
                            static_cast<float>(i % 3 - 1));
      levels[i].push_back(std::cos(static_cast<float>(i + t)));
      resets[i].push_back((i + t) % 4 == 3 ? 1 : 0);
    }
  }
  return Dataset()
      .add_sequences("frames", frames, 2)
      .add_sequences("levels", levels)
      .add_sequences("resets", resets)
      .add("label", labels);
}

/// It calls its layers twice: the second time with resets, and from where the first ended.
class SequenceTask : public Model {
 public:
  explicit SequenceTask(const RecurrentOptions& options = {Cell::lstm, 3, 4, 2, true, 3, true, 0.2,
                                                           0.1, InitialState::learned})
      : rnn_(add<Recurrent>("rnn", options)),
        width_((options.bidirectional ? 2 : 1) *
               (options.projection_size > 0 ? options.projection_size : options.hidden_size)),
        dropout_(options.dropout) {}

  Outputs outputs(Tape& tape, const Batch& batch) const {
    const Var x = norm_(tape, input_(tape, batch["frames"]));
    const RecurrentOutputs first = rnn_(tape, x);
    const RecurrentOutputs second = rnn_(tape, x, {first.last, batch["resets"]});
    const Var pooled = tape.add(tape.mean(first.y, 0), tape.last_step(second.y));
    const Var state = tape.mean(tape.mean(second.last.c ? second.last.c : second.last.h, 0), 1);
    return {{"logits",
             tape.add(classes_(tape, tape.dropout(pooled, dropout_)), tape.unsqueeze(state, 1))},
            {"levels", level_(tape, second.y)},
            {"state", state}};
  }

  Loss forward(Tape& tape, const Batch& batch) const override {
    const Outputs all = outputs(tape, batch);
    tape.accuracy("accuracy", all.at("logits"), batch["label"]);
    return tape.cross_entropy(all.at("logits"), batch["label"]) +
           0.5 * tape.huber_error(all.at("levels"), batch["levels"]) +
           0.1 * tape.mean_loss(tape.mean(tape.exp(all.at("state")), 0));
  }

 private:
  const Linear& input_ = add<Linear>("input", 2, 3);
  const LayerNorm& norm_ = add<LayerNorm>("norm", 3);
  const Recurrent& rnn_;
  std::int64_t width_;
  double dropout_;
  const Linear& classes_ = add<Linear>("classes", width_, 3);
  const Linear& level_ = add<Linear>("level", width_, 1);
};

}  // namespace cairnn::testing
