#pragma once

#include <string>

#include "cairnn/core/error.h"
#include "cairnn/lm/model.h"

namespace cairnn::lm {

enum class Use {
  scoring,       ///< a run's best checkpoint, and its averaged weights
  weights_only,  ///< a run's latest checkpoint, and its trained weights
  training       ///< the same, with Adam's state and the step
};

struct ModelRequest : ModelSource {
  Use use = Use::scoring;
};

inline void warn_of(const ModelRequest& request, const std::string& text) {
  if (request.warn) request.warn(text);
}

/// A refusal that another name map might mend.
class NameMismatch : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace cairnn::lm
