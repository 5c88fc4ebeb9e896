#pragma once

#include "import/request.h"
#include "model/saved_model.h"

namespace cairnn::lm {

/// Throws InputError, NonFiniteWeights or ckpt::Error, naming the path and the way out.
SavedModel open_model(const ModelRequest& request);
/// The checkpoint that open_model reads.
ckpt::Reader open_checkpoint(const ModelRequest& request);

}  // namespace cairnn::lm
