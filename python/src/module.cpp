// cairnn._core, which is private to the package. Keep cairnn/_core.pyi in step with it.

#include <nanobind/nanobind.h>

#include "checkpoint_reader.h"
#include "errors.h"
#include "language_model.h"
#include "load.h"
#include "rnn.h"
#include "saving.h"

NB_MODULE(_core, module) {
  using namespace cairnn::python;
  // Objects that daemon threads or other packages still hold at exit are no fault of the user's.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = CAIRNN_VERSION;
  bind_errors(module);
  bind_checkpoint_reader(module);
  bind_language_model(module);
  bind_load(module);
  bind_rnn(module);
  bind_saving(module);
}
