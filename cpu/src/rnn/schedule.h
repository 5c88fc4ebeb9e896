#pragma once

// Lays a call's sequences out in rows, with none for padding. The batch is dealt into parts, one
// for each group of threads. A step's rows hold each part's running sequences, longest first, so a
// sequence that ends is always the last of its part, and the others keep their places.
//
// Invariant: sequence i of a part has row i of that part's range at every step that it runs.

#include <vector>

#include "base/matrix.h"
#include "cairnn/core/rnn_plan.h"

namespace cairnn::cpu {

class Schedule {
 public:
  /// With room for the spec's steps and streams. `reverse` runs each sequence from its end.
  Schedule(const RnnSpec& spec, int parts, bool reverse);

  void arrange(const RnnCall& call);

  /// Whether the rows are the call's own, in their order, and none is reset.
  bool is_direct() const { return is_direct_; }
  Index streams() const { return streams_; }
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
  Index stream_of(Index row) const { return streams_of_[row + streams_]; }
  Index last_row_of(Index row) const { return last_rows_[row + streams_]; }
  /// Unless it is direct: a row's place in the call's tensors.
  Index source_of(Index row) const { return sources_[row]; }
  /// Whether the state is zeroed before that row.
  bool is_reset(Index row) const { return !is_direct_ && resets_[row] != 0; }

 private:
  Index length_of(const RnnCall& call, Index stream) const;
  void deal(const RnnCall& call);
  void add_row(const RnnCall& call, Index step, Index stream, Index row);

  int parts_;
  bool reverse_;
  bool is_direct_ = false;
  Index streams_ = 0, steps_ = 0;
  std::vector<Index> starts_, by_length_, streams_of_, last_rows_, sources_;
  std::vector<char> resets_;
};

}  // namespace cairnn::cpu
