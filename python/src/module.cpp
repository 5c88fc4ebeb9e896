// cairnn._core, which is private to the package. Keep cairnn/_core.pyi in step with it.

#include <nanobind/nanobind.h>

#include "errors.h"

NB_MODULE(_core, module) {
  using namespace cairnn::python;
  module.attr("__version__") = CAIRNN_VERSION;
  bind_errors(module);
}
