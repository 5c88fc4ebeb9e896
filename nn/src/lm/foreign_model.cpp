#include "cairnn/core/error.h"
#include "lm/model_source.h"

namespace cairnn::lm {

SavedModel read_foreign_model(const ckpt::Reader& checkpoint, const ModelRequest&) {
  throw InputError(checkpoint.path().string() + " is not a character model that cairnn trained");
}

}  // namespace cairnn::lm
