#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"
#include "graph/object_graph.h"

namespace cairnn::ckpt {

/// For each node that is a tensor or a scalar, its key in the checkpoint. Both graphs are walked
/// together from their roots, so any edge that both have leads to a match; the shortest wins.
std::vector<std::optional<std::string>> match_nodes(const ObjectGraph& graph,
                                                    const Reader& checkpoint);

/// The checkpoint's tensor at `path`, following saved edges, or under PyTorch's spelling of it.
const TensorInfo* find_saved(const Reader& checkpoint, const std::string& path);

/// The same for a name that nobody chose for this variable of `graph`. WeightDrop saves a weight as
/// `w_raw`, and as `w` only a masked copy, so `w_raw` is taken unless the graph has both.
const TensorInfo* find_saved_weight(const Reader& checkpoint, const std::string& path,
                                    const ObjectGraph& graph, const Node& variable);

/// The shortest path of what `path` leads to.
std::string resolve_links(const Links& links, std::string_view path);

/// If the checkpoint's names differ from the graph's by a prefix, and the map that mends this would
/// load, a clause that suggests it.
std::string suggest_mapping(const ObjectGraph& graph, const Reader& checkpoint);

/// Throws MismatchError, naming both sides, unless types and shapes agree.
void check_fit(const Reader& checkpoint, const TensorInfo& source, const Node& target);

}  // namespace cairnn::ckpt
