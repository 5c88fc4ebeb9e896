// A loop over the steps, for a cell of a user's own.
//
// Invariant: the state has no lengths, and passes unchanged through a step that its sequence lacks.
// Each step does have them, so whatever the cell makes of padding is left out.

#include "ops/ops.h"

namespace cairnn {

Scanned Tape::scan(const Var& x, const Var& initial,
                   const std::function<Var(const Var&, const Var&)>& cell, bool reversed) {
  ops::require_sequences(recorder_, x, "scan");
  require(is_float(initial) && initial.shape().rank() <= 3 && cell != nullptr,
          "scan: needs a cell, and an f32 state that can be broadcast to [1, streams, width]",
          {initial});
  const std::int64_t steps = x.shape()[0];
  const Var counts = unsqueeze(unsqueeze(to_float(lengths(x)), 0), 2);
  const Var own_lengths = recorder_.axes(x).lengths[0];
  Var state = add(initial, scale(counts, 0));
  std::vector<Var> states(steps);
  for (std::int64_t done = 0; done < steps; ++done) {
    const std::int64_t t = reversed ? steps - 1 - done : done;
    const Var step = slice(x, 0, t, t + 1);
    Var next = cell(step, state);
    require(is_float(next) && next.shape() == state.shape() && state.shape()[0] == 1,
            "scan: the cell needs to give a state like the one it got, [1, streams, width]",
            {state, next});
    if (own_lengths) {
      const Var is_lacking = relu(subtract(constant(static_cast<double>(t + 1)), counts));
      next = add(with_lengths(with_lengths(next, lengths(step)), {}), where(is_lacking, state));
    }
    states[t] = state = next;
  }
  return {with_lengths(concat(states, 0), own_lengths), state};
}

}  // namespace cairnn
