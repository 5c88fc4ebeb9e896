#pragma once

#include <string_view>
#include <vector>

#include "cairnn/ckpt/graph.h"
#include "train/state/progress.h"
#include "train/step/learner.h"

namespace cairnn::train {

/// Where a checkpoint keeps the trainer's state, beside the model's weights at the root.
inline constexpr std::string_view kOptimizerKey = "trainer/optimizer";
inline constexpr std::string_view kProgressKey = "trainer/progress";
inline constexpr std::string_view kCarriedKey = "trainer/carried";
/// SGD has this slot in place of Adam's two.
inline constexpr std::string_view kMomentumSlot = "momentum";

/// The progress that a checkpoint of a trainer records. Throws InputError for any other.
Progress saved_progress(const ckpt::Reader& checkpoint);

/// All that a run saves and restores.
class StateGraph {
 public:
  /// `carried` has the flat carried states of `parts` replicas, end to end, for all streams.
  StateGraph(Learner& learner, Progress& progress, const Tensor& carried, bool carried_on_device,
             std::vector<StreamRange> parts);
  StateGraph(const StateGraph&) = delete;
  StateGraph& operator=(const StateGraph&) = delete;

  ckpt::GraphView view();

 private:
  void visit_optimizer(ckpt::Visitor& visitor);
  void visit_carried(ckpt::Visitor& visitor);

  Learner& learner_;
  Tensor carried_;
  bool carried_on_device_;
  std::vector<StreamRange> parts_;
  ckpt::Object optimizer_;
  ckpt::Object trainer_;
};

}  // namespace cairnn::train
