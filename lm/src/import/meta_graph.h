#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace cairnn::lm {

/// How much of a .meta file is searched. The first step of the graph, which is all that is needed,
/// comes early in it.
inline constexpr std::size_t kMaxGraphBytes = 16 << 20;

/// The constant that an LSTM adds to its forget gate, from the start of a TensorFlow .meta file.
/// Nothing unless it is there, and finite. Any bytes are safe, and take time linear in their count.
std::optional<float> forget_bias_in_graph(std::string_view graph);

}  // namespace cairnn::lm
