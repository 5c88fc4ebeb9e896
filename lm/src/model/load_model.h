#pragma once

#include <string>
#include <vector>

#include "graph/recorder.h"
#include "model/model_source.h"
#include "train/state/progress.h"
#include "train/step/learner.h"

namespace cairnn::lm {

/// A character model with weights on a device. It owns none of them.
struct BoundModel {
  Device& device;
  const CharModel& model;
  const Layout& layout;
  const Weights& weights;
};

/// A saved model on a device, which must outlive it.
class LoadedModel {
 public:
  /// Throws InputError if `saved` lacks a parameter.
  LoadedModel(Device& device, const SavedModel& saved);

  BoundModel bound() const { return {device_, model_, layout_, weights_}; }

 private:
  Device& device_;
  CharModel model_;
  Layout layout_;
  Weights weights_;
};

/// The paths of the parameters in `layout` that `saved` lacks.
std::vector<std::string> absent_parameters(const SavedModel& saved, const Layout& layout);

/// Puts saved weights, Adam's state and the step into a new run of the same shape. Its vocabulary
/// may have grown: the new characters, like absent parameters, keep their initial weights.
void warm_start(const SavedModel& saved, train::Learner& learner, train::Progress& progress);

}  // namespace cairnn::lm
