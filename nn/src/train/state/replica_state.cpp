#include "train/state/replica_state.h"

#include <algorithm>
#include <set>

#include "cairnn/core/adam_update.h"
#include "cairnn/core/collective.h"
#include "cairnn/core/phrase.h"
#include "train/state/host_state.h"
#include "train/state/state_graph.h"

namespace cairnn::train {
namespace {

/// The stream count of the checkpoint's carried state, or `otherwise` if it has none.
std::int64_t saved_streams(const ckpt::Reader& checkpoint, std::int64_t otherwise) {
  for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) {
    if (tensor.key.starts_with(kCarriedKey) && tensor.shape.size() == 3) return tensor.shape[1];
  }
  return otherwise;
}

void warn_of_missing_replicas(const ckpt::Reader& checkpoint, const ckpt::RestoreReport& report,
                              Learner& learner, const ckpt::Warn& warn) {
  const auto missing = [&](std::string_view replica, std::string_view why, std::int64_t first,
                           std::int64_t end) {
    warn(fmt::format("missing replica {}: {} {}; streams {} to {} start from zero state", replica,
                     checkpoint.path().string(), why, first, end - 1));
  };
  std::set<std::string> lost_files;
  for (const auto& lost : report.lost) {
    const std::string& file = lost.slice.file;
    if (!lost_files.insert(file).second) continue;
    const std::size_t number = file.find('-') + 1;
    missing(file.substr(number, file.find('.') - number), "has a lost or damaged " + file,
            lost.slice.start[1], lost.slice.start[1] + lost.slice.shape[1]);
  }
  const std::int64_t streams = learner.source().streams();
  const std::int64_t saved = saved_streams(checkpoint, streams);
  // Replica 0 is in every checkpoint, so it is not missing.
  if (const std::int64_t own = learner.replicas().share(streams, 0).count; own > saved) {
    warn(fmt::format(
        "the batch has grown from {} streams to {}; the new streams {} to {} start from zero state",
        saved, streams, saved, own - 1));
  }
  for (int rank = 1; rank < learner.replicas().size(); ++rank) {
    const StreamRange share = learner.replicas().share(streams, rank);
    if (share.first + share.count <= saved) continue;
    missing(std::to_string(rank), fmt::format("has state for only {} streams", saved),
            std::max(share.first, saved), share.first + share.count);
  }
}

/// One optimizer's slots would throw the other's first steps far off.
void require_same_optimizer(const ckpt::Reader& checkpoint, bool is_sgd) {
  const std::string other =
      fmt::format("/.slot/{}/{}", kOptimizerKey, is_sgd ? "v" : kMomentumSlot);
  for (const ckpt::TensorInfo& tensor : checkpoint.tensors()) {
    if (!tensor.key.ends_with(other)) continue;
    throw InputError(
        fmt::format("{} was trained with {}, and a run cannot change its optimizer; start a new "
                    "run from its values",
                    checkpoint.path().string(), is_sgd ? "Adam" : "SGD"));
  }
}

void take_own_streams(Learner& learner, std::string& all) {
  const Layout& layout = learner.layout();
  const std::int64_t streams = learner.source().streams();
  const StreamRange mine = learner.replicas().share(streams);
  const Tensor whole{all.data(), DType::f32, {streams * layout.carried_per_stream()}};
  for (const Layout::StateEntry& entry : layout.states()) {
    const CarriedState& state = *entry.state;
    const Tensor from = layout.view(whole, state, streams);
    const Tensor to = layout.view(learner.carried(), state, mine.count);
    const Shape block{mine.count, state.width};
    for (std::int64_t layer = 0; layer < state.layers; ++layer) {
      const Tensor part = from.view((layer * streams + mine.first) * state.width, block);
      learner.device().compute_stream().upload(to.view(layer * block.elements(), block).data,
                                               part.data, part.bytes());
    }
  }
}

}  // namespace

std::string restore_on_root(const ckpt::Reader& checkpoint, ckpt::RestoreMode mode,
                            Learner& learner, Progress& progress, const ckpt::Warn& warn) {
  require_same_optimizer(checkpoint, learner.adam().is_sgd());
  const std::int64_t streams = learner.source().streams();
  const std::int64_t saved = saved_streams(checkpoint, streams);
  if (mode == ckpt::RestoreMode::strict && saved < streams) {
    throw InputError(
        phrase("{} has state for {} streams, but the batch has {}, and a strict restore starts no "
               "stream from zero state; keep the batch size, or use `restore` backup",
               checkpoint.path().string(), saved, streams));
  }
  const std::int64_t elements = streams * learner.layout().carried_per_stream();
  std::string carried(elements * sizeof(float), '\0');
  StateGraph graph(learner, progress, {carried.data(), DType::f32, {elements}}, false,
                   {{0, streams}});
  const ckpt::RestoreReport report = ckpt::restore(
      checkpoint, graph.view(), {.mode = mode, .upload = uploader(learner.device()), .warn = warn});
  if (std::ranges::any_of(report.missing,
                          [](const std::string& key) { return key.ends_with("/.average"); })) {
    learner.adam().reset_average();
  }
  SessionState::of(learner.trained())->require_finite(checkpoint.path());
  warn_of_missing_replicas(checkpoint, report, learner, warn);
  return carried;
}

void share_from_root(Learner& learner, Progress& progress, std::string carried) {
  const ReplicaGroup& replicas = learner.replicas();
  Adam& adam = learner.adam();
  if (Collective* collective = learner.collective()) {
    std::vector<Tensor> shared{learner.weights().values.tensor(), adam.first_moment()};
    if (!adam.is_sgd()) shared.push_back(adam.second_moment());
    if (adam.average() != nullptr) shared.push_back(adam.average()->values.tensor());
    for (const Tensor& tensor : shared) collective->broadcast(tensor.data, tensor.bytes());
    collective->broadcast(adam.state(), sizeof(StepState));

    ckpt::Object host([&](ckpt::Visitor& visitor) {
      visitor.scalar("rate_scale", &adam.rate_scale());
      visitor.child("progress", progress);
      visitor.child("data", learner.source());
    });
    std::string bytes = replicas.from_root([&] { return pack_host_state(host); });
    if (!replicas.is_root()) unpack_host_state(host, bytes);
  }
  ++learner.weights().version;
  ++SessionState::of(learner.scored())->weights.version;

  replicas.broadcast(carried);
  if (!carried.empty()) take_own_streams(learner, carried);
}

void require_equal_weights(Learner& learner, std::int64_t step) {
  if (learner.replicas().size() == 1) return;
  const HostArray host = to_host(learner.device(), learner.weights().values.tensor());
  const std::string_view bytes(reinterpret_cast<const char*>(host.values.data()),
                               host.values.size() * sizeof(float));
  const std::vector<std::string> sums =
      learner.replicas().all_gather(std::to_string(std::hash<std::string_view>{}(bytes)));
  for (std::size_t rank = 1; rank < sums.size(); ++rank) {
    if (sums[rank] == sums[0]) continue;
    throw SharedError(fmt::format(
        "the replicas have drifted: after step {}, replica {} has other weights than replica 0. "
        "That points to faulty hardware, or to unlike processors or builds; the same command "
        "resumes from the last checkpoint",
        step, rank));
  }
}

}  // namespace cairnn::train
