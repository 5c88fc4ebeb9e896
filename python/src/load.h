#pragma once

#include <nanobind/nanobind.h>

namespace cairnn::python {

void bind_load(nanobind::module_& module);

}  // namespace cairnn::python
