// What diff, average and convert need to know of the parts of a checkpoint that they do not use.

#pragma once

#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"

namespace cairnn::ckpt {

/// The names under which a tensor is found although it is stored under another.
std::vector<std::string> tied_names(const Reader& checkpoint);

/// The reader's own list, and each entry that is not numbers: text, or of an unsupported type.
std::vector<LeftOut> not_numbers(const Reader& checkpoint);

}  // namespace cairnn::ckpt
