#pragma once

#include <nanobind/nanobind.h>

namespace cairnn::python {

void bind_checkpoint_reader(nanobind::module_& module);

}  // namespace cairnn::python
