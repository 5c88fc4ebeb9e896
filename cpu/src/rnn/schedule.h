#pragma once

// Lays a call's sequences out in rows, with none for padding. The batch is dealt into parts, one
// for each group of threads. A step's rows hold each part's running sequences, longest first, so a
// sequence that ends is always the last of its part, and the others keep their places.
//
// Invariant: sequence i of a part has row i of that part's range at every step that it runs.

#include <vector>

#include "base/matrix.h"
#include "cairnn/cpu/rnn.h"

namespace cairnn::cpu {

/// The most that a pass is made for.
struct Extent {
  Index steps = 0, streams = 0, rows = 0;
  /// Whether no call has lengths or resets.
  bool is_direct = true;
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

/// Some of a call's streams: `count` of them, `every` apart.
struct StreamGroup {
  Index first = 0, count = 0, every = 1;

  Index operator[](Index i) const { return first + i * every; }
};

class Schedule {
 public:
  /// `reverse` runs each sequence from its end.
  Schedule(const Extent& extent, int parts, bool reverse);

  /// What `batch` points to must stay while the schedule is used.
  void arrange(const Batch& batch, const StreamGroup& group);

  /// Whether each row takes its state, untouched, from the one that lies streams() before it.
  bool is_direct() const { return is_direct_; }
  Index streams() const { return group_.count; }
  /// Of the longest sequence.
  Index steps() const { return steps_; }
  Index rows() const { return first_row(steps_); }
  Index first_row(Index step) const { return starts_[(step + 1) * parts_]; }
  /// Step -1 has a row for each initial state, from -streams() on. Step steps() is empty.
  Range rows(Index step, int part) const {
    const Index index = (step + 1) * parts_ + part;
    return {starts_[index], starts_[index + 1]};
  }

  /// For a row of step -1: the call's stream, and the row that ends that sequence.
  Index stream_of(Index row) const { return streams_of_[row + streams()]; }
  Index last_row_of(Index row) const { return last_rows_[row + streams()]; }
  /// Whether the state is zeroed before that row.
  bool is_reset(Index row) const { return !is_direct_ && sources_[row].is_reset; }

  /// Where a row lies in one of the call's tensors.
  Index offset_of(Index row, const Sequences& tensor) const {
    if (!is_direct_) return offset_of(sources_[row].time, sources_[row].stream, tensor);
    const Index step = row / streams();
    return offset_of(reverse_ ? steps_ - 1 - step : step, group_[row % streams()], tensor);
  }
  /// Those rows of a tensor, which are whole steps, if they lie there as a matrix.
  Matrix in_order(const Sequences& tensor, Range rows) const;

 private:
  struct Source {
    std::int32_t time, stream;
    bool is_reset;
  };

  Index offset_of(Index time, Index stream, const Sequences& tensor) const {
    if (batch_.first_rows != nullptr) {
      return (batch_.first_rows[time] + stream) * tensor.stream_stride;
    }
    return time * tensor.step_stride + stream * tensor.stream_stride;
  }
  void deal();
  Source source_of(Index step, Index stream) const;

  int parts_;
  bool reverse_;
  bool is_direct_ = false;
  Batch batch_;
  StreamGroup group_;
  Index steps_ = 0;
  std::vector<Index> starts_, by_length_, streams_of_, last_rows_;
  std::vector<Source> sources_;  ///< for each row, unless it is direct
};

}  // namespace cairnn::cpu
