// A branch is the sequences that have read the same tokens and will read the same next one.
// Branches wait in a queue; a batch takes the oldest, and each then forks by its sequences' next
// tokens.
//
// The states that batches leave go round a ring on the device. Invariant: no state is overwritten
// while a branch still waits for it, since fewer branches than the ring holds are ever ahead of it.

#include "use/prefix_walk.h"

#include <algorithm>
#include <deque>
#include <map>

#include "model/char_model.h"
#include "session/recorded_function.h"

namespace cairnn::lm {
namespace {

constexpr std::int64_t kWidestBatch = 512;
/// Each size of batch has its own copy of the packed weights, so there are few sizes.
constexpr std::int64_t kBatchSizeRatio = 4;
constexpr std::int64_t kMostLogits = 1 << 23;  ///< in a batch
constexpr std::int64_t kMostUnderway = 6 * kWidestBatch;
constexpr std::int64_t kSequencesAtOnce = 64;

struct Member {
  std::int32_t token;
  std::int64_t sequence;
};

struct Branch {
  std::shared_ptr<Member[]> members;  // in the queue, all have the same token
  std::int64_t size;
  std::int64_t read;
  std::int32_t state;  // its row of the ring
};

/// One time step of the model, for a number of streams.
class TimeStep {
 public:
  TimeStep(const Session& session, std::int64_t streams, double temperature)
      : state_(*SessionState::of(session)),
        streams_(streams),
        recorded_(state_, {{"ids", DType::i32, 1}},
                  [&](Tape& tape, const Batch& batch) {
                    const Var logits = CharModel::of(session).logits(tape, batch["ids"]);
                    const Var peak = tape.max(logits, -1);
                    const Var below = tape.subtract(logits, tape.unsqueeze(peak, -1));
                    const Var weights =
                        tape.exp(temperature == 1 ? below : tape.scale(below, 1 / temperature));
                    outputs_ = {logits, weights, peak, tape.sum(weights, -1)};
                    return Outputs{{"logits", logits}};
                  },
                  {.streams = streams}) {}

  std::int32_t* ids() const { return recorded_.inputs.host()[0].as<std::int32_t>(); }
  /// [streams, width], for each layer of each state.
  std::vector<Tensor> states() const {
    std::vector<Tensor> layers;
    for (const Layout::StateEntry& entry : state_.layout.states()) {
      const Tensor all = state_.layout.view(recorded_.recorder.carried(), *entry.state, streams_);
      const Shape shape{streams_, entry.state->width};
      for (std::int64_t layer = 0; layer < entry.state->layers; ++layer)
        layers.push_back(all.view(layer * shape.elements(), shape));
    }
    return layers;
  }

  void run() {
    recorded_.inputs.upload(streams_);
    recorded_.recorder.run();
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      const Tensor& value = recorded_.recorder.value(outputs_[k]);
      if (!state_.device.is_host()) copies_[k] = to_host(state_.device, value).values;
      on_host_[k] = state_.device.is_host() ? value.as() : copies_[k].data();
    }
  }

  Forecast forecast(std::int64_t stream) const {
    const auto size = static_cast<std::size_t>(outputs_[0].shape().back());
    return {{on_host_[0] + stream * size, size},
            {on_host_[1] + stream * size, size},
            on_host_[2][stream],
            on_host_[3][stream]};
  }

 private:
  const SessionState& state_;
  std::int64_t streams_;
  std::array<Var, 4> outputs_;  // as in Forecast
  RecordedFunction recorded_;
  std::array<std::vector<float>, 4> copies_;
  std::array<const float*, 4> on_host_{};
};

class PrefixWalk {
 public:
  PrefixWalk(const Session& session, Sequences& sequences, double temperature)
      : session_(session),
        device_(SessionState::of(session)->device),
        sequences_(sequences),
        temperature_(temperature),
        ring_rows_(std::min(sequences.count(), kMostUnderway) +
                   3 * std::min(sequences.count(), kWidestBatch)),
        rows_(kWidestBatch),
        device_rows_(device_, {kWidestBatch}, DType::i32) {
    for (const Layout::StateEntry& entry : SessionState::of(session)->layout.states()) {
      // One more row stays zero, for the start of a sequence.
      for (std::int64_t layer = 0; layer < entry.state->layers; ++layer)
        rings_.emplace_back(device_, Shape{ring_rows_ + 1, entry.state->width});
    }
  }

  /// Returns false once all sequences have ended.
  bool run_batch(const std::function<void()>& after_step) {
    while (std::ssize(queue_) < kWidestBatch && started_ < sequences_.count() &&
           underway_ + kSequencesAtOnce <= kMostUnderway) {
      start_sequences();
    }
    if (queue_.empty()) return false;
    const std::int64_t streams = batch_size(), count = std::min(streams, std::ssize(queue_));
    TimeStep& step = steps_.try_emplace(streams, session_, streams, temperature_).first->second;
    load_states(step, streams, count);
    // Until a branch forks or ends, the states can stay where they are.
    for (bool is_steady = true; is_steady;) {
      for (std::int64_t k = 0; k < count; ++k) step.ids()[k] = queue_[k].members[0].token;
      step.run();
      for (std::int64_t k = 0; k < count; ++k) is_steady &= advance(queue_[k], step.forecast(k));
      if (after_step) after_step();
    }
    const std::int64_t first_row = store_states(step, count);
    for (std::int64_t k = 0; k < count; ++k) {
      Branch branch = std::move(queue_.front());
      queue_.pop_front();
      branch.state = static_cast<std::int32_t>(first_row + k);
      fork(branch);
    }
    return true;
  }

 private:
  /// Gives each member its next token, and returns whether they all go on with the same.
  bool advance(Branch& branch, const Forecast& forecast) {
    ++branch.read;
    bool stays_whole = true;
    for (Member& member : std::span(branch.members.get(), branch.size)) {
      member.token = sequences_.next_token(member.sequence, branch.read, forecast);
      stays_whole &= member.token == branch.members[0].token && member.token != Sequences::kDone;
    }
    return stays_whole;
  }

  void start_sequences() {
    const std::int64_t count = std::min(kSequencesAtOnce, sequences_.count() - started_);
    const auto members = std::make_shared<Member[]>(count);
    for (Member& member : std::span(members.get(), count)) {
      member = {sequences_.first_token(started_), started_};
      ++started_;
    }
    underway_ += count;
    fork({members, count, 0, static_cast<std::int32_t>(ring_rows_)});
  }

  /// Queues a branch for each token that the members have.
  void fork(const Branch& all) {
    Member *first = all.members.get(), *const end = first + all.size;
    std::sort(first, end, [](const Member& a, const Member& b) { return a.token < b.token; });
    while (first != end) {
      const std::int32_t token = first->token;
      Member* const next =
          std::find_if(first, end, [&](const Member& each) { return each.token != token; });
      if (token == Sequences::kDone) {
        underway_ -= next - first;
      } else {
        queue_.push_back({{all.members, first}, next - first, all.read, all.state});
      }
      first = next;
    }
  }

  /// The largest that the queue nearly fills. A batch of one stream is summed in another order, so
  /// it serves only a sequence that is alone.
  std::int64_t batch_size() const {
    if (sequences_.count() == 1) return 1;
    const std::int64_t most = std::min(std::ssize(queue_) * 4 / 3,
                                       kMostLogits / CharModel::of(session_).shape().vocab_size);
    std::int64_t size = kWidestBatch;
    while (size > kBatchSizeRatio && size > most) size /= kBatchSizeRatio;
    return size;
  }

  /// Those of the first `count` branches. Any other stream starts from zero.
  void load_states(const TimeStep& step, std::int64_t streams, std::int64_t count) {
    for (std::int64_t k = 0; k < streams; ++k)
      rows_[k] = k < count ? queue_[k].state : static_cast<std::int32_t>(ring_rows_);
    const Tensor rows = device_rows_.tensor().view(0, {streams});
    device_.compute_stream().upload(rows.data, rows_.data(), rows.bytes());
    const std::vector<Tensor> states = step.states();
    for (std::size_t k = 0; k < states.size(); ++k)
      device_.kernels().embedding(rings_[k].tensor(), rows, states[k]);
  }

  /// Returns the ring's row for the first.
  std::int64_t store_states(const TimeStep& step, std::int64_t count) {
    const std::vector<Tensor> states = step.states();
    if (next_row_ + count > ring_rows_) next_row_ = 0;
    for (std::size_t k = 0; k < states.size(); ++k) {
      const std::int64_t width = states[k].columns();
      const Tensor to = rings_[k].tensor().view(next_row_ * width, {count, width});
      device_.kernels().copy_columns(states[k].view(0, to.shape), 0, to, 0, width);
    }
    return std::exchange(next_row_, next_row_ + count);
  }

  const Session& session_;
  Device& device_;
  Sequences& sequences_;
  double temperature_;
  std::map<std::int64_t, TimeStep> steps_;  // by their streams
  std::deque<Branch> queue_;
  std::int64_t started_ = 0;
  std::int64_t underway_ = 0;

  std::int64_t ring_rows_;
  std::vector<Array> rings_;  // as TimeStep::states
  std::int64_t next_row_ = 0;
  std::vector<std::int32_t> rows_;
  Array device_rows_;
};

}  // namespace

void walk_prefixes(const Session& session, Sequences& sequences, double temperature,
                   const std::function<void()>& after_batch) {
  PrefixWalk walk(session, sequences, temperature);
  while (walk.run_batch(after_batch)) {
  }
}

}  // namespace cairnn::lm
