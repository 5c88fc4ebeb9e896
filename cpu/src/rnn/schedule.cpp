#include "rnn/schedule.h"

#include <numeric>
#include <utility>

namespace cairnn::cpu {

Schedule::Schedule(const RnnSpec& spec, int parts, bool reverse)
    : parts_(parts),
      reverse_(reverse),
      starts_((spec.steps + 2) * parts + 1),
      by_length_(spec.streams),
      streams_of_(spec.streams),
      last_rows_(spec.streams),
      sources_(spec.is_plain() && !reverse ? 0 : spec.steps * spec.streams),
      resets_(sources_.size()) {}

Index Schedule::length_of(const RnnCall& call, Index stream) const {
  const Index steps = call.x.shape[0];
  return call.lengths ? std::clamp<Index>(call.lengths.as<std::int32_t>()[stream], 0, steps)
                      : steps;
}

void Schedule::deal(const RnnCall& call) {
  const auto sorted = std::span(by_length_).first(streams_);
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {},
                    [&](Index each) { return std::pair(-length_of(call, each), each); });
  // Dealing them out in turn gives each part about as many steps.
  Index next = 0;
  for (int part = 0; part < parts_; ++part) {
    starts_[part] = next - streams_;
    const Range mine = share(streams_, parts_, part);
    for (Index i = is_direct_ ? mine.begin : part; i < (is_direct_ ? mine.end : streams_);
         i += is_direct_ ? 1 : parts_) {
      last_rows_[next] = next - streams_;
      streams_of_[next++] = sorted[i];
    }
  }
  starts_[parts_] = 0;
  steps_ = streams_ == 0 ? 0 : length_of(call, sorted[0]);
}

void Schedule::add_row(const RnnCall& call, Index step, Index stream, Index row) {
  sources_[row] = (reverse_ ? length_of(call, stream) - 1 - step : step) * streams_ + stream;
  const Index flag = sources_[row] + (reverse_ ? streams_ : 0);
  resets_[row] = static_cast<char>(call.resets && !(reverse_ && step == 0) &&
                                   call.resets.as<std::int32_t>()[flag] != 0);
}

void Schedule::arrange(const RnnCall& call) {
  const bool was_direct = std::exchange(is_direct_, !reverse_ && !call.lengths && !call.resets);
  if (was_direct && is_direct_ && steps_ == call.x.shape[0] && streams_ == call.x.shape[1]) return;
  streams_ = call.x.shape[1];
  deal(call);
  Index row = 0;
  for (Index step = 0; step <= steps_; ++step) {
    for (int part = 0; part < parts_; ++part) {
      const Range all = rows(-1, part);
      for (Index i = all.begin; i < all.end && step < length_of(call, stream_of(i)); ++i) {
        if (!is_direct_) add_row(call, step, stream_of(i), row);
        last_rows_[i + streams_] = row++;
      }
      starts_[(step + 1) * parts_ + part + 1] = row;
    }
  }
}

}  // namespace cairnn::cpu
