#pragma once

#include <nanobind/nanobind.h>

namespace cairnn::python {

void bind_language_model(nanobind::module_& module);

}  // namespace cairnn::python
