// Visits a program's objects and names what they hold. Invariant: an object, tensor or scalar that
// is reached by several edges is one node, whose key is its shortest path; the rest become links.

#include "graph/object_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/names.h"
#include "base/parsing.h"
#include "base/slices.h"
#include "base/text.h"

namespace cairnn::ckpt {
namespace {

void check_file_stem(const std::string& stem) {
  if (stem.empty()) return;
  if (stem.find('.') != std::string::npos ||
      !is_plain_file_name(stem + std::string(kTensorSuffix))) {
    throw InputError(
        fmt::format("{} cannot name a file; use letters, digits, '-' and '_'", json_quoted(stem)));
  }
}

Node tensor_node(std::string_view name, const Shape& shape, std::vector<Slice> slices) {
  const auto refuse = [&](const std::string& why) {
    throw InputError(fmt::format("the tensor {} {}", json_quoted(name), why));
  };
  if (slices.empty() || slices.size() > kMaxSlices)
    refuse(fmt::format("needs 1 to {} slices", kMaxSlices));
  if (shape.size() > kMaxRank) refuse(fmt::format("has more than {} axes", kMaxRank));
  const DType dtype = slices[0].tensor.dtype;
  if (dtype_bits(dtype) == 0) refuse("is not numeric; save text as a scalar");
  byte_size(dtype, shape);
  for (const Slice& slice : slices) {
    check_file_stem(slice.file);
    if (slice.tensor.dtype != dtype) refuse("has slices of different types");
    if (!block_fits(shape, slice.start, slice.tensor.shape)) refuse("has a slice outside it");
    if (!slice.tensor.data && byte_size(dtype, slice.tensor.shape) > 0) refuse("has no memory");
  }
  return {.kind = Node::Kind::tensor, .dtype = dtype, .shape = shape, .slices = std::move(slices)};
}

class GraphBuilder {
 public:
  GraphBuilder(Purpose purpose, const Substitutes& substitutes)
      : purpose_(purpose), substitutes_(substitutes) {}

  ObjectGraph build(const GraphView& view) {
    object_node(view.root());
    for (std::size_t index = 0; index < graph_.nodes.size(); ++index) {
      Trackable* object = graph_.nodes[index].object;
      if (!object) continue;
      Collector collector(*this, index);
      object->visit(collector);
      if (index > 0) continue;
      for (const auto& attached : view.attachments()) {
        collector.child(attached.name, *attached.object, attached.how);
      }
    }
    assign_paths();
    place_companions();
    return std::move(graph_);
  }

 private:
  /// A slot or an average, whose variable may not have been met yet.
  struct Companion {
    TensorRef variable;
    Node node;
  };

  class Collector final : public Visitor {
   public:
    Collector(GraphBuilder& builder, std::size_t node) : builder_(builder), node_(node) {}

    Purpose purpose() const override { return builder_.purpose_; }

    void child(std::string_view name, Trackable& object, const Attributes& how) override {
      add_edge(name, builder_.object_node(object), how);
    }

    void group(std::string_view name, const std::function<void(Visitor&)>& describe,
               const Attributes& how) override {
      Collector inner(builder_, builder_.add({}));
      add_edge(name, inner.node_, how);
      describe(inner);
    }

    void tensor(std::string_view name, const TensorRef& value, const Attributes& how) override {
      partitioned(name, value.shape, as_slices(value), how);
    }

    void partitioned(std::string_view name, const Shape& shape, std::vector<Slice> slices,
                     const Attributes& how) override {
      add_edge(name, builder_.shared_tensor(tensor_node(name, shape, std::move(slices))), how);
    }

    void scalar(std::string_view name, ScalarRef value, const Attributes& how) override {
      const void* address =
          std::visit([](const auto* pointer) -> const void* { return pointer; }, value);
      if (!address) throw InputError(fmt::format("the scalar {} has no memory", json_quoted(name)));
      const auto [known, fresh] = builder_.scalars_.try_emplace(address);
      if (fresh) known->second = builder_.add({.kind = Node::Kind::scalar, .scalar = value});
      add_edge(name, known->second, how);
    }

    void slot(const TensorRef& variable, std::string_view name, const TensorRef& value) override {
      add_companion(variable, name, value, Role::slot);
    }

    void average(const TensorRef& variable, const TensorRef& value) override {
      add_companion(variable, "average", value, Role::average);
    }

   private:
    void add_edge(std::string_view name, std::size_t target, const Attributes& how) {
      check_file_stem(how.file);
      if (!names_.emplace(name).second) {
        throw InputError(fmt::format("an object has two children named {}", json_quoted(name)));
      }
      builder_.graph_.nodes[node_].edges.push_back({std::string(name), target, how});
    }

    void add_companion(const TensorRef& variable, std::string_view name, const TensorRef& value,
                       Role role) {
      // Empty variables cannot be told apart by address, and have no state.
      if (byte_size(variable.dtype, variable.shape) == 0) return;
      Node node = tensor_node(name, value.shape, as_slices(value));
      node.role = role;
      node.how = {.file = role == Role::slot ? "optimizer" : "ema", .auxiliary = true};
      node.owner = node_;
      node.slot_name = escape_name(name);
      builder_.companions_.push_back({variable, std::move(node)});
    }

    GraphBuilder& builder_;
    std::size_t node_;
    std::unordered_set<std::string> names_;
  };

  std::size_t add(Node node) {
    graph_.nodes.push_back(std::move(node));
    return graph_.nodes.size() - 1;
  }

  std::size_t object_node(Trackable& named) {
    const auto substitute = substitutes_.find(&named);
    Trackable* object = substitute == substitutes_.end() ? &named : substitute->second;
    if (!object) throw InputError("an object's substitute is null");
    const auto [known, fresh] = objects_.try_emplace(object);
    if (fresh) known->second = add({.object = object});
    return known->second;
  }

  std::size_t shared_tensor(Node node) {
    if (byte_size(node.dtype, node.shape) == 0) return add(std::move(node));
    const void* address = node.slices[0].tensor.data;
    const auto same_slice = [](const Slice& a, const Slice& b) {
      return same_memory(a.tensor, b.tensor) && a.start == b.start;
    };
    for (auto [known, end] = tensors_.equal_range(address); known != end; ++known) {
      const Node& other = graph_.nodes[known->second];
      if (other.shape == node.shape && std::ranges::equal(other.slices, node.slices, same_slice)) {
        return known->second;
      }
    }
    return tensors_.emplace(address, add(std::move(node)))->second;
  }

  void assign_paths() {
    auto& [nodes, order, links, metadata] = graph_;
    nodes[0].how.file = "model";
    order = {0};
    for (std::size_t next = 0; next < order.size(); ++next) {
      const Node& parent = nodes[order[next]];
      for (const Edge& edge : parent.edges) {
        Node& node = nodes[edge.target];
        std::string path = child_path(parent.path, escape_name(edge.name));
        // All that has been reached has a path, except the root.
        if (edge.target == 0 || !node.path.empty()) {
          links.emplace(std::move(path), node.path);
          continue;
        }
        const std::size_t depth = std::ranges::count(path, '/') + 1;
        if (depth > kMaxGraphDepth) {
          throw InputError(fmt::format("objects nest more than {} deep", kMaxGraphDepth));
        }
        node.path = std::move(path);
        node.how.file = edge.how.file.empty() ? parent.how.file : edge.how.file;
        node.how.auxiliary =
            parent.how.auxiliary || edge.how.auxiliary || replica_of(node.how.file);
        node.how.resizable = parent.how.resizable || edge.how.resizable;
        node.how.optional = parent.how.optional || edge.how.optional;
        node.role = node.how.file == "model" && !node.how.auxiliary ? Role::weight : Role::state;
        order.push_back(edge.target);
      }
    }
  }

  std::size_t variable_of(const Companion& companion) const {
    for (auto [known, end] = tensors_.equal_range(companion.variable.data); known != end; ++known) {
      if (same_memory(graph_.nodes[known->second].slices[0].tensor, companion.variable)) {
        return known->second;
      }
    }
    throw InputError(fmt::format("{} keeps {} for a variable that is not in the graph",
                                 json_quoted(graph_.nodes[companion.node.owner].path),
                                 json_quoted(companion.node.slot_name)));
  }

  void place_companions() {
    std::unordered_set<std::string> keys;
    for (Companion& companion : companions_) {
      Node& node = companion.node;
      node.variable = variable_of(companion);
      node.how.optional =
          graph_.nodes[node.variable].how.optional || graph_.nodes[node.owner].how.optional;
      const std::string& variable = graph_.nodes[node.variable].path;
      node.path = node.role == Role::average
                      ? average_key(variable)
                      : slot_key(variable, graph_.nodes[node.owner].path, node.slot_name);
      if (!keys.insert(node.path).second) {
        throw InputError(fmt::format("{} is named twice", json_quoted(node.path)));
      }
      graph_.order.push_back(add(std::move(node)));
    }
  }

  Purpose purpose_;
  const Substitutes& substitutes_;
  ObjectGraph graph_;
  std::unordered_map<const Trackable*, std::size_t> objects_;
  std::unordered_map<const void*, std::size_t> scalars_;
  std::unordered_multimap<const void*, std::size_t> tensors_;
  std::vector<Companion> companions_;
};

}  // namespace

void ObjectGraph::announce_restored() const {
  for (auto index = order.rbegin(); index != order.rend(); ++index) {
    if (Trackable* object = nodes[*index].object) object->on_restored();
  }
}

ObjectGraph build_graph(const GraphView& view, Purpose purpose, const Substitutes& substitutes) {
  return GraphBuilder(purpose, substitutes).build(view);
}

ObjectGraph build_graph(const KeyedState& state) {
  ObjectGraph graph{.links = state.ties, .metadata = state.metadata};
  std::unordered_map<std::string_view, Role> roles;
  const auto check_key = [&](const std::string& key) {
    if (key.empty() || key == "__metadata__" || !is_utf8(key)) {
      throw InputError(fmt::format("{} cannot name a tensor", json_quoted(key)));
    }
    if (roles.contains(key)) throw InputError(fmt::format("{} is named twice", json_quoted(key)));
  };
  for (const auto& [key, tensor, file] : state.tensors) {
    check_key(key);
    check_file_stem(file);
    Node& node = graph.nodes.emplace_back(tensor_node(key, tensor.shape, as_slices(tensor)));
    node.path = key;
    node.how.file = file.empty() ? "model" : file;
    node.role = roles[key] = node.how.file == "model" ? Role::weight : Role::state;
    graph.order.push_back(graph.order.size());
  }
  for (const auto& [name, key] : state.ties) {
    check_key(name);
    const auto role = roles.find(key);
    if (role == roles.end()) {
      throw InputError(
          fmt::format("{} is tied to {}, which is no tensor", json_quoted(name), json_quoted(key)));
    }
    if (role->second == Role::weight) graph.metadata.emplace(name, key);
  }
  return graph;
}

GraphView& GraphView::attach(std::string name, Trackable& object, Attributes how) {
  attachments_.push_back({std::move(name), &object, std::move(how)});
  return *this;
}

std::vector<GraphEntry> GraphView::children(Trackable& object, Purpose purpose) const {
  const ObjectGraph graph = build_graph(*this, purpose);
  const auto node = std::ranges::find(graph.nodes, &object, &Node::object);
  if (node == graph.nodes.end()) throw InputError("the object is not in the graph");
  std::vector<GraphEntry> entries;
  for (const Edge& edge : node->edges)
    entries.push_back({edge.name, graph.nodes[edge.target].object});
  return entries;
}

std::vector<GraphEntry> GraphView::traverse(Purpose purpose) const {
  const ObjectGraph graph = build_graph(*this, purpose);
  std::vector<GraphEntry> entries;
  entries.reserve(graph.order.size());
  for (const std::size_t index : graph.order) {
    entries.push_back({graph.nodes[index].path, graph.nodes[index].object});
  }
  return entries;
}

}  // namespace cairnn::ckpt
