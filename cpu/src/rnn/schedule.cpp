#include "rnn/schedule.h"

#include <numeric>
#include <utility>

namespace cairnn::cpu {

Schedule::Schedule(const Extent& extent, int groups, bool reverse)
    : reverse_(reverse),
      starts_(extent.steps + 3),
      streams_of_((extent.streams + 1) * groups),
      sources_(extent.is_direct ? 0 : extent.rows) {}

Schedule::Source Schedule::source_of(Index step, Index stream) const {
  const Index time = reverse_ ? batch_.length_of(stream) - 1 - step : step;
  const Sequences flags{.step_stride = batch_.streams, .stream_stride = 1};
  const bool is_reset = batch_.resets != nullptr && !(reverse_ && step == 0) &&
                        batch_.resets[offset_of(reverse_ ? time + 1 : time, stream, flags)] != 0;
  return {static_cast<std::int32_t>(time), static_cast<std::int32_t>(stream), is_reset};
}

void Schedule::arrange(const Batch& batch, const StreamGroup& group) {
  batch_ = batch;
  const auto all = std::span(streams_of_).first(batch.streams);
  std::iota(all.begin(), all.end(), 0);
  if (batch.lengths != nullptr) {
    std::ranges::sort(all, {}, [&](Index each) { return std::pair(-batch.length_of(each), each); });
  }
  for (Index i = 0; i < group.count; ++i) all[i] = all[group[i]];
  steps_ = group.count == 0 ? 0 : batch.length_of(all[0]);

  starts_[0] = -group.count;
  starts_[1] = 0;
  Index running = group.count;
  for (Index step = 0; step <= steps_; ++step) {
    while (running > 0 && batch.length_of(all[running - 1]) <= step) --running;
    const Index first = starts_[step + 1];
    for (Index i = 0; !is_direct() && i < running; ++i)
      sources_[first + i] = source_of(step, all[i]);
    starts_[step + 2] = first + running;
  }
}

Matrix Schedule::in_order(const Sequences& tensor, Range some_rows) const {
  if (!has_steps_of(tensor)) return {};
  const Index first = offset_of(some_rows.begin, tensor);
  const Index stride = some_rows.size() > 1 ? offset_of(some_rows.begin + 1, tensor) - first : 0;
  const bool is_even = some_rows.size() == streams() ||
                       offset_of(some_rows.begin + streams(), tensor) == first + streams() * stride;
  // The rows of one step of a batch-first tensor lie too far apart for the caches.
  const bool is_scattered =
      streams() > 1 && steps_ > 1 && batch_.first_rows == nullptr && stride > tensor.step_stride;
  return is_even && stride >= 0 && !is_scattered ? Matrix{tensor.data + first, stride} : Matrix{};
}

}  // namespace cairnn::cpu
