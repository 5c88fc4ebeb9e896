#include "read/matching.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/names.h"
#include "base/text.h"
#include "format/source.h"

namespace cairnn::ckpt {
namespace {

std::string follow_edge(const Links& links, std::string_view from, std::string_view name) {
  std::string path = child_path(from, name);
  const auto link = links.find(path);
  return link == links.end() ? path : link->second;
}

std::string with_dots(std::string path) {
  std::replace(path.begin(), path.end(), '/', '.');
  return path;
}

/// A foreign checkpoint has no graph, but its keys imply a tree.
std::unordered_set<std::string_view> saved_objects(const Contents& saved) {
  std::unordered_set<std::string_view> objects(saved.objects.begin(), saved.objects.end());
  if (!objects.empty()) return objects;
  for (const TensorInfo& tensor : saved.tensors) {
    std::size_t slash = 0;
    for (std::size_t depth = 0; depth < kMaxGraphDepth; ++depth) {
      slash = tensor.key.find('/', slash + 1);
      if (slash == std::string::npos) break;
      objects.insert(std::string_view(tensor.key).substr(0, slash));
    }
  }
  return objects;
}

bool shape_fits(const TensorInfo& source, const Node& target) {
  return target.how.resizable ? source.shape.size() == target.shape.size()
                              : source.shape == target.shape;
}

/// Whether a warm start from the scope `from` would find all the weights of the scope `to`.
bool mapping_loads(const ObjectGraph& graph, const Reader& checkpoint, const std::string& from,
                   const std::string& to) {
  if (!to.empty() && !to.ends_with('/')) return false;
  bool any = false;
  for (const Node& node : graph.nodes) {
    if (node.kind != Node::Kind::tensor || node.role != Role::weight || !node.path.starts_with(to))
      continue;
    const TensorInfo* source =
        find_saved_weight(checkpoint, from + node.path.substr(to.size()), graph, node);
    if (!source || !shape_fits(*source, node) || source->dtype != node.dtype) return false;
    any = true;
  }
  return any;
}

}  // namespace

std::vector<std::optional<std::string>> match_nodes(const ObjectGraph& graph,
                                                    const Reader& checkpoint) {
  const Contents& saved = Source::of(checkpoint).contents();
  const auto objects = saved_objects(saved);
  std::vector<std::optional<std::string>> keys(graph.nodes.size());
  keys[0] = "";
  std::deque<std::pair<std::size_t, std::string>> pending{{0, ""}};
  std::set<std::pair<std::size_t, std::string>> seen(pending.begin(), pending.end());
  for (; !pending.empty(); pending.pop_front()) {
    const auto& [parent, parent_path] = pending.front();
    for (const Edge& edge : graph.nodes[parent].edges) {
      const std::string path = follow_edge(saved.links, parent_path, escape_name(edge.name));
      const Node::Kind kind = graph.nodes[edge.target].kind;
      const bool exists = kind == Node::Kind::object   ? objects.contains(path)
                          : kind == Node::Kind::tensor ? checkpoint.find(path) != nullptr
                                                       : saved.scalars.contains(path);
      if (!exists) continue;
      if (!keys[edge.target]) keys[edge.target] = path;
      if (kind == Node::Kind::object && seen.emplace(edge.target, path).second) {
        pending.emplace_back(edge.target, path);
      }
    }
  }
  for (const std::size_t index : graph.order) {
    const Node& node = graph.nodes[index];
    if (node.kind != Node::Kind::tensor) continue;
    if (saved.objects.empty() && node.role == Role::weight) {
      // A tied weight is stored under only one of its names.
      const TensorInfo* weight =
          find_saved_weight(checkpoint, keys[index].value_or(node.path), graph, node);
      if (weight) keys[index] = weight->key;
    }
    if (keys[index]) continue;
    std::string key = node.path;
    if (node.role == Role::average && keys[node.variable]) {
      key = average_key(*keys[node.variable]);
    } else if (node.role == Role::slot && keys[node.variable]) {
      key = slot_key(*keys[node.variable], keys[node.owner].value_or(graph.nodes[node.owner].path),
                     node.slot_name);
    } else if (saved.objects.empty()) {
      key = with_dots(key);
    }
    if (checkpoint.find(key)) keys[index] = key;
  }
  return keys;
}

const TensorInfo* find_saved(const Reader& checkpoint, const std::string& path) {
  if (const TensorInfo* exact = checkpoint.find(path)) return exact;
  const Contents& saved = Source::of(checkpoint).contents();
  if (saved.objects.empty()) return checkpoint.find(with_dots(path));
  return checkpoint.find(resolve_links(saved.links, path));
}

const TensorInfo* find_saved_weight(const Reader& checkpoint, const std::string& path,
                                    const ObjectGraph& graph, const Node& variable) {
  const TensorInfo* plain = find_saved(checkpoint, path);
  const std::size_t name = path.find_last_of("./") + 1;
  if (checkpoint.format() == "cairnn" || path.compare(name, 6, "weight") != 0) return plain;
  const TensorInfo* raw = find_saved(checkpoint, path + "_raw");
  // fastai keeps it in the wrapper, beside `module`.
  if (const std::string scope = with_dots(path.substr(0, name));
      !raw && scope.ends_with(".module.")) {
    raw = find_saved(checkpoint, path.substr(0, name - 7) + path.substr(name) + "_raw");
  }
  if (!raw || (plain && plain->shape != raw->shape)) return plain;
  const std::string twin = variable.path.substr(variable.path.find_last_of("./") + 1) + "_raw";
  const auto is_twin = [&](const Node& node) { return node.path.ends_with(twin); };
  return std::ranges::any_of(graph.nodes, is_twin) ? plain : raw;
}

std::string resolve_links(const Links& links, std::string_view path) {
  std::string at;
  for (std::size_t begin = 0; begin <= path.size();) {
    const std::size_t end = std::min(path.find('/', begin), path.size());
    at = follow_edge(links, at, path.substr(begin, end - begin));
    begin = end + 1;
  }
  return at;
}

std::string suggest_mapping(const ObjectGraph& graph, const Reader& checkpoint) {
  // A few names are enough to show a pattern, and keep the search linear.
  int tries = 8;
  for (const std::size_t index : graph.order) {
    const Node& node = graph.nodes[index];
    if (node.kind != Node::Kind::tensor) continue;
    if (tries-- == 0) break;
    const std::string ours = with_dots(node.path);
    for (const TensorInfo& tensor : checkpoint.tensors()) {
      const std::string theirs = with_dots(tensor.key);
      if (theirs.size() > ours.size() && theirs.ends_with("." + ours)) {
        const std::string prefix = tensor.key.substr(0, theirs.size() - ours.size());
        if (!mapping_loads(graph, checkpoint, prefix, "")) continue;
        return fmt::format("; its names start with {}, so try the mapping {}", json_quoted(prefix),
                           json_quoted(prefix + "=/"));
      }
      if (ours.size() > theirs.size() && ours.ends_with("." + theirs)) {
        const std::string prefix = node.path.substr(0, ours.size() - theirs.size());
        if (!mapping_loads(graph, checkpoint, "", prefix)) continue;
        return fmt::format("; its names lack {}, so try the mapping {}", json_quoted(prefix),
                           json_quoted("/=" + prefix));
      }
    }
  }
  return {};
}

void check_fit(const Reader& checkpoint, const TensorInfo& source, const Node& target) {
  const bool same_shape = shape_fits(source, target);
  if (same_shape && source.dtype == target.dtype) return;
  throw MismatchError(fmt::format("{} mismatch: {} is {} in {}, but {} is {}",
                                  same_shape ? "type" : "shape", json_quoted(source.key),
                                  type_and_shape(source), checkpoint.path().string(),
                                  json_quoted(target.path), type_and_shape(target)));
}

}  // namespace cairnn::ckpt
