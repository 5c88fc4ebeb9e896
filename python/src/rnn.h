#pragma once

#include <nanobind/nanobind.h>

namespace cairnn::python {

/// rnn_forward, rnn_backward and their helpers, on which cairnn.torch's layers are built.
void bind_rnn(nanobind::module_& module);

}  // namespace cairnn::python
