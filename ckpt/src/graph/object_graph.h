#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "cairnn/ckpt/graph.h"

namespace cairnn::ckpt {

/// How deep objects may nest.
inline constexpr std::size_t kMaxGraphDepth = 256;

/// Each edge that is not on a shortest path, and its target's path.
using Links = std::map<std::string, std::string>;

struct Edge {
  std::string name;  ///< as the object gave it
  std::size_t target;
  Attributes how;
};

struct Node {
  enum class Kind { object, tensor, scalar };

  Kind kind = Kind::object;
  std::string path;
  Attributes how;  ///< with all that it inherits along `path`

  Trackable* object = nullptr;
  std::vector<Edge> edges;

  DType dtype = DType::f32;
  Shape shape;
  std::vector<Slice> slices;
  Role role = Role::state;

  ScalarRef scalar;

  // For slots and averages.
  std::size_t variable = 0;
  std::size_t owner = 0;
  std::string slot_name;  ///< escaped
};

/// The result of visiting each object once. Node 0 is the root.
struct ObjectGraph {
  std::deque<Node> nodes;
  /// Breadth-first; then the slots and averages, which no edge leads to.
  std::vector<std::size_t> order;
  Links links;
  std::map<std::string, std::string> metadata;  ///< for the header of the weights' file

  void announce_restored() const;
};

/// Throws InputError for a graph that breaks a rule or a limit.
ObjectGraph build_graph(const GraphView& view, Purpose purpose,
                        const Substitutes& substitutes = {});
/// Tensors alone, with no root or edges: it can be saved, but not restored into.
ObjectGraph build_graph(const KeyedState& state);

}  // namespace cairnn::ckpt
