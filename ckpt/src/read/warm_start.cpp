#include <fmt/core.h>

#include <set>

#include "base/names.h"
#include "base/text.h"
#include "cairnn/ckpt/restore.h"
#include "read/matching.h"
#include "read/transfer.h"

namespace cairnn::ckpt {
namespace {

class WarmStart {
 public:
  WarmStart(const Reader& checkpoint, const GraphView& model, const Upload& upload)
      : checkpoint_(checkpoint),
        graph_(build_graph(model, Purpose::resume)),
        transfer_(checkpoint, upload) {
    for (const Node& node : graph_.nodes) {
      if (node.kind != Node::Kind::tensor) continue;
      by_path_.emplace(node.path, &node);
      for (const Slice& slice : node.slices) by_address_.emplace(slice.tensor.data, &node);
    }
  }

  void plan(const Assignment& line) {
    const auto* name = std::get_if<std::string>(&line.target);
    const bool to_scope = name && name->ends_with('/');
    const bool from_scope = line.source.ends_with('/') ||
                            (line.source.ends_with('.') && !checkpoint_.find(line.source));
    if (from_scope != to_scope) {
      throw MismatchError(
          fmt::format("cannot map {} to {}: a scope, which ends in '/', maps only to a scope",
                      json_quoted(line.source), name ? json_quoted(*name) : "a variable"));
    }
    if (to_scope) {
      plan_scope(line.source == "/" ? "" : line.source, *name == "/" ? "" : *name);
      return;
    }
    const TensorInfo* found = find_saved(checkpoint_, line.source);
    const TensorInfo& source = found ? *found : checkpoint_.tensor(line.source);
    if (name) {
      const Node& node = named_variable(*name);
      assign(source, node, node.slices);
    } else if (const auto* variable = std::get_if<TensorRef>(&line.target)) {
      plan_partitions(source, as_slices(*variable));
    } else {
      plan_partitions(source, std::get<std::vector<Slice>>(line.target));
    }
  }

  std::vector<std::string> run() {
    transfer_.verify();
    transfer_.run();
    graph_.announce_restored();
    return {assigned_.begin(), assigned_.end()};
  }

 private:
  const Node& named_variable(const std::string& name) const {
    const auto found = by_path_.find(resolve_links(graph_.links, name));
    if (found == by_path_.end()) {
      throw MismatchError(fmt::format("the model has no variable {}", json_quoted(name)));
    }
    return *found->second;
  }

  std::pair<const Node*, const Slice*> owner_of(const TensorRef& variable) const {
    for (auto [known, end] = by_address_.equal_range(variable.data); known != end; ++known) {
      for (const Slice& slice : known->second->slices) {
        if (same_memory(slice.tensor, variable)) return {known->second, &slice};
      }
    }
    throw MismatchError(
        fmt::format("the mapped variable, {}, is not part of the model", type_and_shape(variable)));
  }

  void plan_partitions(const TensorInfo& source, const std::vector<Slice>& partitions) {
    if (partitions.empty()) {
      throw MismatchError(fmt::format("{} is mapped to no partition", json_quoted(source.key)));
    }
    const Node* variable = owner_of(partitions[0].tensor).first;
    std::vector<Slice> slices;
    for (const Slice& partition : partitions) {
      const auto [node, slice] = owner_of(partition.tensor);
      if (node != variable) {
        throw MismatchError(fmt::format("{} is mapped to partitions of both {} and {}",
                                        json_quoted(source.key), json_quoted(variable->path),
                                        json_quoted(node->path)));
      }
      slices.push_back(*slice);
    }
    assign(source, *variable, slices);
  }

  void plan_scope(const std::string& from, const std::string& scope) {
    const std::string to =
        scope.empty()
            ? ""
            : child_path(resolve_links(graph_.links, scope.substr(0, scope.size() - 1)), "");
    std::vector<std::string> absent;
    std::size_t variables = 0;
    for (auto at = by_path_.lower_bound(to); at != by_path_.end() && at->first.starts_with(to);
         ++at) {
      const Node& node = *at->second;
      if (node.role != Role::weight) continue;
      ++variables;
      const std::string key = from + node.path.substr(to.size());
      if (const TensorInfo* source = find_saved_weight(checkpoint_, key, graph_, node)) {
        assign(*source, node, node.slices);
      } else {
        absent.push_back(key);
      }
    }
    if (variables == 0) {
      throw MismatchError(fmt::format("the model has no variable in the scope {}",
                                      json_quoted(scope.empty() ? "/" : scope)));
    }
    if (!absent.empty()) {
      throw TensorNotFound(fmt::format("{} has no tensor {}{}", checkpoint_.path().string(),
                                       some_keys(absent), suggest_mapping(graph_, checkpoint_)));
    }
  }

  void assign(const TensorInfo& source, const Node& node, const std::vector<Slice>& slices) {
    check_fit(checkpoint_, source, node);
    transfer_.add(node.path, source, slices);
    assigned_.insert(node.path);
  }

  const Reader& checkpoint_;
  ObjectGraph graph_;
  Transfer transfer_;
  std::map<std::string, const Node*> by_path_;
  std::multimap<const void*, const Node*> by_address_;
  std::set<std::string> assigned_;
};

}  // namespace

std::vector<std::string> init_from_checkpoint(const Reader& checkpoint, const GraphView& model,
                                              const std::vector<Assignment>& map,
                                              const Upload& upload) {
  WarmStart start(checkpoint, model, upload);
  for (const Assignment& line : map) start.plan(line);
  return start.run();
}

std::vector<std::string> init_from_checkpoint(const Path& checkpoint, const GraphView& model,
                                              const std::vector<Assignment>& map,
                                              const Upload& upload) {
  return init_from_checkpoint(Reader::open(checkpoint, {.verify = false}), model, map, upload);
}

}  // namespace cairnn::ckpt
