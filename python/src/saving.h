#pragma once

#include <nanobind/nanobind.h>

namespace cairnn::python {

void bind_saving(nanobind::module_& module);

}  // namespace cairnn::python
