#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/nn/model.h"

// Examples in host memory, and the sources that batch them. Mistakes are thrown as InputError.
namespace cairnn {

/// Named columns, each with an entry for every example. Copies share the values.
class Dataset {
 public:
  /// `features` values for each example, end to end. A batch has them as [streams, features], or
  /// with 0, which means a single value, as [streams].
  Dataset& add(std::string name, const std::vector<float>& values, std::int64_t features = 0);
  Dataset& add(std::string name, const std::vector<std::int32_t>& values,
               std::int64_t features = 0);
  /// A sequence of any length for each example, with `features` values a step. A batch has them as
  /// [steps, streams, features], or with 0 as [steps, streams].
  Dataset& add_sequences(std::string name, const std::vector<std::vector<float>>& sequences,
                         std::int64_t features = 0);
  Dataset& add_sequences(std::string name, const std::vector<std::vector<std::int32_t>>& sequences,
                         std::int64_t features = 0);

  /// The number of examples.
  std::int64_t size() const;
  /// One example's entry, which lives as long as any copy of the dataset.
  std::span<const float> floats(std::string_view column, std::int64_t example) const;
  std::span<const std::int32_t> integers(std::string_view column, std::int64_t example) const;

 private:
  friend struct DataColumn;
  std::vector<std::shared_ptr<const struct DataColumn>> columns_;
};

struct BatchOptions {
  std::int64_t batch_size = 32;  ///< of all replicas together; an epoch's last batch may be short
  bool shuffle = true;           ///< anew for each epoch
  std::uint64_t seed = 0;
  /// A column of sequences. Examples of like length in it share a batch, which saves padding.
  std::string group_by_length = {};
  /// Lets a run resume on other data than it began with, which is otherwise refused.
  bool accept_other_data = false;
};

/// Each example once an epoch, with a field for each column. Sequences of unequal lengths also get
/// a field of those, such as "letters_lengths".
std::unique_ptr<FieldSource> example_batches(const Dataset& examples,
                                             const BatchOptions& options = {});

/// A field that is a stretch of a column of sequences.
struct Window {
  std::string name;
  std::string column;
  std::int64_t offset = 0;  ///< from the place of the windows
  std::int64_t steps = 0;
};

/// Slides the windows together along each example, `stride` steps at a time, and gives each place
/// where all fit once an epoch. Columns that are no sequences come along as they are.
std::unique_ptr<FieldSource> window_batches(const Dataset& series,
                                            const std::vector<Window>& windows,
                                            const BatchOptions& options = {},
                                            std::int64_t stride = 1);

}  // namespace cairnn
