// A serialised node is its name, its operation, its inputs one after the other, and its attributes.
// The forget gate is the third part of the cell's split, so the input after that one names the
// constant. A search finds both without parsing a graph that may be far longer than what is read.

#include "import/meta_graph.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>

namespace cairnn::lm {
namespace {

constexpr std::size_t kMaxNodeNameBytes = 1024;
constexpr std::size_t kMaxConstantBytes = 256;  ///< from its operation to its value

/// What follows the first `mark`, or nothing. memmem is linear, which string_view::find is not.
std::string_view after_mark(std::string_view bytes, std::string_view mark) {
  if (bytes.empty()) return {};
  const void* found = memmem(bytes.data(), bytes.size(), mark.data(), mark.size());
  if (found == nullptr) return {};
  return bytes.substr(static_cast<const char*>(found) - bytes.data() + mark.size());
}

/// The name at the start of `bytes`, with the varint of its length; nothing if it is too long.
std::string_view encoded_node_name(std::string_view bytes) {
  if (bytes.size() < 2) return {};
  const auto low = static_cast<std::uint8_t>(bytes[0]), high = static_cast<std::uint8_t>(bytes[1]);
  const std::size_t size = low < 0x80 ? 1 + low : 2 + (low & 0x7F) + (high << 7);
  return size <= kMaxNodeNameBytes ? bytes.substr(0, size) : std::string_view();
}

}  // namespace

std::optional<float> forget_bias_in_graph(std::string_view graph) {
  using namespace std::string_view_literals;
  graph = graph.substr(0, kMaxGraphBytes);
  for (const std::string_view gate : {"lstm_cell/split:2\x1a"sv, "LSTMCell/split:2\x1a"sv}) {
    const std::string name(encoded_node_name(after_mark(graph, gate)));
    if (name.empty()) continue;
    const std::string_view node =
        after_mark(graph, name + "\x12\x05" + "Const").substr(0, kMaxConstantBytes);
    // A TensorProto of type float, with no axes and one value.
    const std::string_view value = after_mark(node, "\x08\x01\x12\x00\x2a\x04"sv);
    float bias = 0;
    if (value.size() < sizeof bias) continue;
    std::memcpy(&bias, value.data(), sizeof bias);
    if (std::isfinite(bias)) return bias;
  }
  return {};
}

}  // namespace cairnn::lm
