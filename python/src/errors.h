#pragma once

#include <nanobind/nanobind.h>

namespace cairnn::python {

/// Makes all that cairnn throws arrive as a Python exception of a fitting class.
void bind_errors(nanobind::module_& module);

}  // namespace cairnn::python
