#pragma once

// Lays a group's sequences out in rows, with none for padding. A step's rows hold the running
// sequences, longest first, so one that ends is always the last, and the others keep their places.
//
// Invariant: sequence i has row i of a step's range at every step that it runs.

#include <vector>

#include "base/matrix.h"
#include "cairnn/cpu/rnn.h"

namespace cairnn::cpu {

/// The most that a group's pass is made for.
struct Extent {
  Index steps = 0, streams = 0, rows = 0;
  /// Whether no call has lengths or resets.
  bool is_direct = true;
  /// The most rows whose products with the input, and whose gradients, are made at once. They hold
  /// a step at least.
  Index chunk_rows = 0;
};

/// A call's sequences, with the meanings of RnnCall's.
struct Batch {
  Index steps = 0, streams = 0;
  const std::int32_t* lengths = nullptr;
  const std::int32_t* resets = nullptr;
  /// If the call's tensors are packed, the row at which each step starts.
  const Index* first_rows = nullptr;

  bool is_direct() const { return lengths == nullptr && resets == nullptr; }
  Index length_of(Index stream) const {
    return lengths != nullptr ? std::clamp<Index>(lengths[stream], 0, steps) : steps;
  }
};

/// One of `groups` shares of a call's streams, as places in their order by falling length.
struct StreamGroup {
  /// Sequences of unequal lengths are dealt out in turn, which gives each group about as many rows.
  StreamGroup(const Batch& batch, int groups, int group) {
    const Range mine = share(batch.streams, groups, group);
    const bool deals = batch.lengths != nullptr;
    first = deals ? group : mine.begin;
    count = deals ? divide_up(batch.streams - group, groups) : mine.size();
    every = deals ? groups : 1;
  }
  Index operator[](Index i) const { return first + i * every; }

  Index first, count, every;
};

class Schedule {
 public:
  /// The extent is that of one of `groups`. `reverse` runs each sequence from its end.
  Schedule(const Extent& extent, int groups, bool reverse);

  /// What `batch` points to must stay while the schedule is used.
  void arrange(const Batch& batch, const StreamGroup& group);

  /// Whether each row takes its state, untouched, from the one that lies streams() before it.
  bool is_direct() const { return batch_.is_direct(); }
  Index streams() const { return -starts_[0]; }
  /// Of the longest sequence.
  Index steps() const { return steps_; }
  /// Step -1 has a row for each initial state, from -streams() on. Step steps() is empty.
  Range rows(Index step) const { return {starts_[step + 1], starts_[step + 2]}; }

  /// The call's stream that a sequence is.
  Index stream_of(Index sequence) const { return streams_of_[sequence]; }
  /// Whether the state is zeroed before that row.
  bool is_reset(Index row) const { return !is_direct() && sources_[row].is_reset; }

  /// Where a row lies in one of the call's tensors.
  Index offset_of(Index row, const Sequences& tensor) const {
    if (!is_direct()) return offset_of(sources_[row].time, sources_[row].stream, tensor);
    return offset_of(time_of(row / streams()), stream_of(row % streams()), tensor);
  }
  /// Whether each step's rows of a tensor lie there as a matrix, and that of one step.
  bool has_steps_of(const Sequences& tensor) const {
    return tensor.data != nullptr && is_direct() && tensor.feature_stride == 1;
  }
  Matrix step_of(const Sequences& tensor, Index step) const {
    return {tensor.data + offset_of(time_of(step), stream_of(0), tensor), tensor.stream_stride};
  }
  /// Those rows of a tensor, which are whole steps, if they lie there as one matrix.
  Matrix in_order(const Sequences& tensor, Range some_rows) const;

 private:
  struct Source {
    std::int32_t time, stream;
    bool is_reset;
  };

  Index time_of(Index step) const { return reverse_ ? steps_ - 1 - step : step; }
  Index offset_of(Index time, Index stream, const Sequences& tensor) const {
    if (batch_.first_rows != nullptr) {
      return (batch_.first_rows[time] + stream) * tensor.stream_stride;
    }
    return time * tensor.step_stride + stream * tensor.stream_stride;
  }
  Source source_of(Index step, Index stream) const;

  bool reverse_;
  Batch batch_;
  Index steps_ = 0;
  std::vector<Index> starts_, streams_of_;
  std::vector<Source> sources_;  ///< for each row, unless it is direct
};

}  // namespace cairnn::cpu
