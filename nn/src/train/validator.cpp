#include "train/validator.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cairnn/nn/signals.h"
#include "train/state/host_state.h"

namespace cairnn::train {
namespace {

// Replicas meet this often, so that one with little or nothing to score never waits past the
// deadline, and a stop reaches them all.
constexpr std::int64_t kBatchesBetweenMeetings = 16;

/// A replica that gets no stream still records the model, to learn the names of its metrics.
StreamRange at_least_one(StreamRange share) { return share.count > 0 ? share : StreamRange{0, 1}; }

/// One batch of zeros, which a recorder's inputs already are.
class BlankBatch final : public BatchSource {
 public:
  explicit BlankBatch(const BatchSource& like) : like_(like) {}

  std::int64_t steps() const override { return like_.steps(); }
  std::int64_t streams() const override { return 1; }
  std::int64_t features() const override { return like_.features(); }
  void start_epoch() override { left_ = 1; }
  std::int64_t batches_left() const override { return left_; }
  void next(Device&, StreamRange, const Tensor&, const Tensor&) override { left_ = 0; }
  void visit(ckpt::Visitor&) override {}

 private:
  const BatchSource& like_;
  std::int64_t left_ = 1;
};

}  // namespace

Validator::Validator(Learner& learner, BatchSource& source)
    : replicas_(learner.replicas()),
      evaluator_(learner.scored(), source, at_least_one(replicas_.share(source.streams()))),
      has_streams_(replicas_.share(source.streams()).count > 0),
      blank_(evaluator_.metrics()) {}

std::optional<Metrics> Validator::run(int& stop_signal, const std::function<bool()>& should_stop) {
  // A replica's status is these, followed by the sum and count of each metric.
  enum Field { kLeft, kSignal, kStopping, kMetrics };
  if (has_streams_) evaluator_.start();
  for (;;) {
    std::vector<double> status(kMetrics);
    status[kLeft] = has_streams_ && evaluator_.advance(kBatchesBetweenMeetings) > 0;
    status[kSignal] = SignalScope::stop_signal();
    status[kStopping] = should_stop() || status[kSignal] != 0;
    for (const auto& [name, mean] : evaluator_.metrics()) {
      status.insert(status.end(), {mean.sum, mean.count});
    }
    Metrics all = blank_;
    bool left = false, stopping = false;
    const std::size_t bytes = status.size() * sizeof(double);
    for (const std::string& theirs :
         replicas_.all_gather({reinterpret_cast<const char*>(status.data()), bytes})) {
      if (theirs.size() != bytes) throw SharedError("the replicas' models report unlike metrics");
      std::memcpy(status.data(), theirs.data(), bytes);
      left = left || status[kLeft] != 0;
      stopping = stopping || status[kStopping] != 0;
      stop_signal = std::max(stop_signal, static_cast<int>(status[kSignal]));
      std::size_t next = kMetrics;
      for (auto& metric : all) {
        metric.second += {status[next], status[next + 1]};
        next += 2;
      }
    }
    if (!left) return evaluator_.complete(all);
    if (stopping) return std::nullopt;
  }
}

Mean probe_loss(Learner& learner) {
  if (dynamic_cast<FieldSource*>(&learner.source()) != nullptr) {
    // Zeros need not be a sound example of any fields, so it borrows real ones. Sound values may
    // fail a batch too, such as one whose CTC labels cannot fit.
    constexpr int kMostBatches = 8;
    BatchSource& source = learner.source();
    const std::string place = pack_host_state(source);
    Evaluator evaluator(learner.trained(), source, learner.replicas().share(source.streams()));
    // Starting an epoch may take a pass over the data, which a stop should not wait for.
    if (source.batches_left() < kMostBatches) evaluator.start();
    for (int tried = 1; evaluator.advance(1) > 0 && tried < kMostBatches; ++tried) {
      if (std::isfinite(evaluator.metrics().at(kLoss).sum)) break;
      evaluator.forget();
    }
    unpack_host_state(source, place);
    return evaluator.metrics().at(kLoss);
  }
  BlankBatch blank(learner.source());
  return learner.trained().evaluate(blank).at(kLoss);
}

}  // namespace cairnn::train
