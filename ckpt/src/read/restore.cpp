#include "cairnn/ckpt/restore.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "base/names.h"
#include "base/text.h"
#include "files/io.h"
#include "read/matching.h"
#include "read/transfer.h"

namespace cairnn::ckpt {
namespace {

/// One restore, from matching to copying. With `weights` it is about the weights alone. The
/// program's state is not touched until all has been matched and checked.
class Restoration {
 public:
  Restoration(const Reader& checkpoint, const GraphView& view, const RestoreOptions& options,
              std::optional<Weights> weights)
      : checkpoint_(checkpoint),
        options_(options),
        weights_(weights),
        graph_(build_graph(view, options.purpose)),
        transfer_(checkpoint, options.upload) {}

  RestoreReport run() {
    match();
    find_unused();
    judge();

    const ReplicaLoss replica_loss =
        options_.mode == RestoreMode::strict ? ReplicaLoss::damages : ReplicaLoss::tolerated;
    // Another program's format may have a checksum that covers more than what is copied.
    const bool verifies_first = !options_.one_pass || checkpoint_.format() != "cairnn";
    if (verifies_first && !weights_) checkpoint_.verify(replica_loss);
    const auto losses = transfer_.drop_losses(replica_loss);
    if (verifies_first) transfer_.verify();

    transfer_.run();
    // All that is left to read is what was not copied.
    if (!verifies_first && !weights_) checkpoint_.verify(replica_loss);
    for (const auto& [target, value] : scalars_) {
      std::visit([saved = value](auto* to) { *to = std::get<std::decay_t<decltype(*to)>>(*saved); },
                 target);
    }
    graph_.announce_restored();
    report(losses);
    return std::move(report_);
  }

 private:
  void match() {
    const auto keys = match_nodes(graph_, checkpoint_);
    for (const std::size_t index : graph_.order) {
      const Node& node = graph_.nodes[index];
      if (node.kind == Node::Kind::object || (weights_ && node.role != Role::weight)) continue;
      if (!keys[index]) {
        if (node.how.optional) continue;
        // Scalars are not weights, and foreign or averaged checkpoints have none.
        if (weights_ && node.kind == Node::Kind::scalar) continue;
        report_.missing.push_back(node.path);
        if (!node.how.auxiliary) missing_essentials_.push_back(node.path);
        continue;
      }
      if (node.kind == Node::Kind::tensor) {
        match_tensor(node, *keys[index]);
      } else {
        match_scalar(node, *keys[index]);
      }
      used_.insert(*keys[index]);
      report_.restored.push_back(node.path);
    }
  }

  void match_tensor(const Node& node, const std::string& key) {
    const TensorInfo& source =
        weights_ == Weights::averaged ? checkpoint_.averaged(key) : checkpoint_.tensor(key);
    check_fit(checkpoint_, source, node);
    if (!std::equal(node.shape.begin(), node.shape.end(), source.shape.begin(),
                    std::less_equal())) {
      report_.grown.push_back(node.path);
      if (!node.how.auxiliary) missing_essentials_.push_back(node.path);
    }
    transfer_.add(node.path, source, node.slices);
  }

  void match_scalar(const Node& node, const std::string& key) {
    const Scalar& value = checkpoint_.scalars().at(key);
    if (value.index() != node.scalar.index()) {
      throw MismatchError(fmt::format("type mismatch: the scalar {} has another type in {}",
                                      json_quoted(key), checkpoint_.path().string()));
    }
    scalars_.emplace_back(node.scalar, &value);
  }

  void find_unused() {
    for (const TensorInfo& tensor : checkpoint_.tensors()) {
      if (used_.contains(tensor.key) || dtype_bits(tensor.dtype) == 0) continue;
      if (tensor.role == Role::weight) unused_weights_.push_back(tensor.key);
      if (tensor.role == Role::weight || !weights_) report_.unused.push_back(tensor.key);
    }
    // A foreign file's scalars are only metadata.
    if (weights_ || checkpoint_.format() != "cairnn") return;
    for (const auto& [key, value] : checkpoint_.scalars()) {
      if (!used_.contains(key)) report_.unused.push_back(key);
    }
  }

  void judge() const {
    const std::string where = checkpoint_.path().string();
    const auto refuse_any = [&](const std::vector<std::string>& keys, const char* problem,
                                const char* mode) {
      if (keys.empty()) return;
      throw MismatchError(fmt::format("{} {} {}; a {} restore would go on{}", where, problem,
                                      some_keys(keys), mode, suggest_mapping(graph_, checkpoint_)));
    };
    if (report_.restored.empty()) {
      throw MismatchError(
          fmt::format("nothing in {} matches: it has {}, and wanted are {}{}", where,
                      report_.unused.empty() ? "nothing" : some_keys(report_.unused),
                      report_.missing.empty() ? "none" : some_keys(report_.missing),
                      suggest_mapping(graph_, checkpoint_)));
    }
    if (options_.mode == RestoreMode::partial) return;
    refuse_any(missing_essentials_, "lacks", "partial");
    refuse_any(unused_weights_, "has weights that the model lacks:", "partial");
    if (options_.mode == RestoreMode::backup) return;
    refuse_any(report_.missing, "lacks", "backup");
    refuse_any(report_.grown, "holds only a part of", "backup");
    refuse_any(report_.unused, "has state that nothing uses:", "backup");
  }

  void report(const std::vector<Transfer::Loss>& losses) {
    const std::string where = checkpoint_.path().string();
    for (const std::string& key : report_.missing) {
      emit(options_.warn, fmt::format("{} lacks {}, which starts afresh", where, json_quoted(key)));
    }
    for (const Transfer::Loss& loss : losses) report_.lost.push_back(loss.what);
    if (options_.warn) return;
    for (const std::string& key : report_.grown) {
      emit({}, fmt::format("{} has grown since {}; the new part starts afresh", json_quoted(key),
                           where));
    }
    for (const Transfer::Loss& loss : losses) {
      emit({},
           fmt::format("missing replica {}: its part of {} starts afresh, since {}",
                       *replica_of(loss.what.slice.file), json_quoted(loss.what.key), loss.cause));
    }
  }

  const Reader& checkpoint_;
  const RestoreOptions& options_;
  std::optional<Weights> weights_;
  ObjectGraph graph_;
  Transfer transfer_;
  std::vector<std::pair<ScalarRef, const Scalar*>> scalars_;
  std::unordered_set<std::string> used_;
  std::vector<std::string> missing_essentials_;
  std::vector<std::string> unused_weights_;
  RestoreReport report_;
};

}  // namespace

RestoreReport restore(const Reader& checkpoint, const GraphView& graph,
                      const RestoreOptions& options) {
  return Restoration(checkpoint, graph, options, std::nullopt).run();
}

RestoreReport load_weights(const Reader& checkpoint, const GraphView& model, Weights which,
                           const RestoreOptions& options) {
  return Restoration(checkpoint, model, options, which).run();
}

}  // namespace cairnn::ckpt
