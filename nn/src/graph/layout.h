#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cairnn/nn/module.h"

namespace cairnn {

/// Where a module's parameters lie in a flat buffer. Values, gradients, optimizer slots and
/// averages share it, so that clipping, the update and the all-reduce each cover one range.
class Layout {
 public:
  struct Entry {
    std::string path;  ///< names joined with '/'
    const Parameter* parameter;
    std::int64_t offset;
    std::int64_t end;  ///< the next entry's offset; the padding up to it stays zero
  };
  struct StateEntry {
    std::string path;
    const CarriedState* state;
    std::int64_t offset_per_stream;
  };

  /// `root` must outlive the layout.
  explicit Layout(const Module& root);

  const Module& root() const { return root_; }
  const std::vector<Entry>& entries() const { return entries_; }
  /// Throws InputError for a parameter of another module.
  const Entry& entry(const Parameter& parameter) const;
  std::int64_t elements() const { return entries_.empty() ? 0 : entries_.back().end; }
  std::int64_t parameter_count() const;
  Tensor view(const Tensor& flat, const Parameter& parameter) const;

  /// Carried state has a flat buffer too, of carried_per_stream() elements for each stream.
  const std::vector<StateEntry>& states() const { return states_; }
  std::int64_t carried_per_stream() const { return carried_per_stream_; }
  Tensor view(const Tensor& flat, const CarriedState& state, std::int64_t streams) const;

  /// Depends on the seed and on each parameter's path and shape alone.
  std::vector<float> initial_values(std::uint64_t seed) const;

 private:
  void collect(const Module& module, const std::string& prefix);

  const Module& root_;
  std::vector<Entry> entries_;
  std::vector<StateEntry> states_;
  std::int64_t carried_per_stream_ = 0;
};

}  // namespace cairnn
