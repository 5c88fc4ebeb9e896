#pragma once

#include <string>
#include <string_view>

#include "cairnn/ckpt/graph.h"

namespace cairnn::train {

/// An object's scalars and host tensors, as bytes for an equal object in another replica.
std::string pack_host_state(ckpt::Trackable& object);

/// Fills the object from such bytes, and tells it and its children that they are restored.
void unpack_host_state(ckpt::Trackable& object, std::string_view bytes);

}  // namespace cairnn::train
