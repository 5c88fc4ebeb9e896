#include "rnn/schedule.h"

#include <utility>

namespace cairnn::cpu {

Schedule::Schedule(const Extent& extent, int parts, bool reverse)
    : parts_(parts),
      reverse_(reverse),
      starts_((extent.steps + 2) * parts + 1),
      by_length_(extent.streams),
      streams_of_(extent.streams),
      last_rows_(extent.streams),
      sources_(extent.is_direct ? 0 : extent.rows) {}

void Schedule::deal() {
  const Index count = streams();
  const auto sorted = std::span(by_length_).first(count);
  for (Index i = 0; i < count; ++i) sorted[i] = group_[i];
  std::ranges::sort(sorted, {},
                    [&](Index each) { return std::pair(-batch_.length_of(each), each); });
  // Dealing them out in turn gives each part about as many steps.
  Index next = 0;
  for (int part = 0; part < parts_; ++part) {
    starts_[part] = next - count;
    const Range mine = share(count, parts_, part);
    for (Index i = is_direct_ ? mine.begin : part; i < (is_direct_ ? mine.end : count);
         i += is_direct_ ? 1 : parts_) {
      last_rows_[next] = next - count;
      streams_of_[next++] = sorted[i];
    }
  }
  starts_[parts_] = 0;
  steps_ = count == 0 ? 0 : batch_.length_of(sorted[0]);
}

Schedule::Source Schedule::source_of(Index step, Index stream) const {
  const Index time = reverse_ ? batch_.length_of(stream) - 1 - step : step;
  const Sequences flags{.step_stride = batch_.streams, .stream_stride = 1};
  const bool is_reset = batch_.resets != nullptr && !(reverse_ && step == 0) &&
                        batch_.resets[offset_of(reverse_ ? time + 1 : time, stream, flags)] != 0;
  return {static_cast<std::int32_t>(time), static_cast<std::int32_t>(stream), is_reset};
}

void Schedule::arrange(const Batch& batch, const StreamGroup& group) {
  batch_ = batch;
  group_ = group;
  is_direct_ = batch.is_direct();
  deal();
  Index row = 0;
  for (Index step = 0; step <= steps_; ++step) {
    for (int part = 0; part < parts_; ++part) {
      const Range all = rows(-1, part);
      for (Index i = all.begin; i < all.end && step < batch.length_of(stream_of(i)); ++i) {
        if (!is_direct_) sources_[row] = source_of(step, stream_of(i));
        last_rows_[i + streams()] = row++;
      }
      starts_[(step + 1) * parts_ + part + 1] = row;
    }
  }
}

Matrix Schedule::in_order(const Sequences& tensor, Range rows) const {
  if (tensor.data == nullptr || !is_direct_ || tensor.feature_stride != 1) return {};
  const Index first = offset_of(rows.begin, tensor);
  const Index stride = rows.size() > 1 ? offset_of(rows.begin + 1, tensor) - first : 0;
  const bool is_even = rows.size() == streams() ||
                       offset_of(rows.begin + streams(), tensor) == first + streams() * stride;
  // The rows of one step of a batch-first tensor lie too far apart for the caches.
  const bool is_scattered =
      streams() > 1 && steps_ > 1 && batch_.first_rows == nullptr && stride > tensor.step_stride;
  return is_even && stride >= 0 && !is_scattered ? Matrix{tensor.data + first, stride} : Matrix{};
}

}  // namespace cairnn::cpu
