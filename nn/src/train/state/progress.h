#pragma once

#include <cstdint>
#include <limits>

#include "cairnn/ckpt/graph.h"

namespace cairnn::train {

/// Where a run is: all that the loop decides from, and nothing that depends on the clock.
struct Progress : ckpt::Trackable {
  std::int64_t step = 0;
  std::int64_t first_step = 0;  ///< not 0 after a warm start; warm-up counts from here
  std::int64_t batches = 0;     ///< keys the dropout masks
  std::int64_t epoch = 0;       ///< whole epochs done
  std::int64_t batch_in_epoch = 0;
  std::int64_t validation_due = 0;  ///< 1 while this step's validation is still to be done
  std::int64_t stale_validations = 0;
  double best_valid_ppl = std::numeric_limits<double>::infinity();

  /// Whether a run with these limits has nothing left to do.
  bool reached(std::int64_t epochs, std::int64_t patience) const {
    return validation_due == 0 &&
           (epoch >= epochs || (patience > 0 && stale_validations >= patience));
  }

  template <class Self, class Action>
  static void for_each_field(Self& self, const Action& action) {
    action("step", self.step);
    action("first_step", self.first_step);
    action("batches", self.batches);
    action("epoch", self.epoch);
    action("batch_in_epoch", self.batch_in_epoch);
    action("validation_due", self.validation_due);
    action("stale_validations", self.stale_validations);
    action("best_valid_ppl", self.best_valid_ppl);
  }

  void visit(ckpt::Visitor& visitor) override {
    for_each_field(*this, [&](const char* name, auto& value) { visitor.scalar(name, &value); });
  }
};

}  // namespace cairnn::train
