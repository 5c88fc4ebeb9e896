// Session::predict. It batches the examples by length, and puts the outputs back in their order.

#include <fmt/core.h>

#include <bit>

#include "data/example_source.h"
#include "session/recorded_function.h"

namespace cairnn {
namespace {

/// One output, gathered for all examples. Integers are held as the bits of floats.
class Gathered {
 public:
  Gathered(RecordedFunction& recorded, std::string name, const Var& var, std::int64_t examples)
      : recorded_(recorded),
        name_(std::move(name)),
        var_(var),
        axes_(recorded.recorder.axes(var)),
        entries_(examples) {
    if (axes_.stream_axis != 0 && axes_.stream_axis != 1) {
      throw InputError(
          fmt::format("predict: the output '{}' is {}, not [streams, ...] or [steps, streams, ...]",
                      name_, var.shape().to_string()));
    }
  }

  void take_batch(std::span<const std::int64_t> examples) {
    const std::vector<float> values = recorded_.download(var_).values;
    const std::vector<float> lengths =
        axes_.lengths[0] ? recorded_.download(axes_.lengths[0]).values : std::vector<float>();
    const std::int64_t streams = var_.shape()[axes_.stream_axis];
    for (std::int64_t stream = 0; stream < std::ssize(examples); ++stream) {
      const std::int64_t steps =
          lengths.empty() ? most_steps() : std::bit_cast<std::int32_t>(lengths[stream]);
      for (std::int64_t step = 0; step < steps; ++step) {
        const auto row = values.begin() + (step * streams + stream) * width();
        entries_[examples[stream]].insert(entries_[examples[stream]].end(), row, row + width());
      }
    }
  }

  void add_to(Dataset& results) const {
    var_.dtype() == DType::i32 ? add_as<std::int32_t>(results) : add_as<float>(results);
  }

 private:
  std::int64_t most_steps() const { return axes_.stream_axis == 1 ? var_.shape()[0] : 1; }
  std::int64_t width() const {
    return var_.shape().elements() / var_.shape()[axes_.stream_axis] / most_steps();
  }

  template <class T>
  void add_as(Dataset& results) const {
    const bool is_sequence = axes_.stream_axis == 1;
    std::vector<std::vector<T>> typed(is_sequence ? entries_.size() : 1);
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      for (const float bits : entries_[i])
        typed[is_sequence ? i : 0].push_back(std::bit_cast<T>(bits));
    }
    const std::int64_t features = var_.shape().rank() > axes_.stream_axis + 1 ? width() : 0;
    is_sequence ? results.add_sequences(name_, typed, features)
                : results.add(name_, typed[0], features);
  }

  RecordedFunction& recorded_;
  std::string name_;
  Var var_;
  Axes axes_;
  std::vector<std::vector<float>> entries_;
};

}  // namespace

Dataset Session::predict(const Dataset& examples, const BatchFunction& function,
                         std::int64_t batch_size) const {
  BatchOptions options{.batch_size = batch_size, .shuffle = false};
  for (const auto& column : DataColumn::all_of(examples)) {
    if (options.group_by_length.empty() && column->is_sequence)
      options.group_by_length = column->name;
  }
  // One stream alone would not show which axis of an output is the streams'.
  if (batch_size >= 1)
    options.batch_size = std::max<std::int64_t>(std::min(batch_size, examples.size()), 2);
  ExampleSource source(examples, options);
  RecordedFunction recorded(*state_, source.fields(), function,
                            {.streams = source.streams(), .may_be_short = true});
  std::vector<Gathered> outputs;
  for (const auto& [name, var] : recorded.outputs)
    outputs.emplace_back(recorded, name, var, examples.size());

  source.start_epoch();
  for (std::span<const std::int64_t> left = source.order(); !left.empty();) {
    const std::int64_t present = source.fill({0, source.streams()}, recorded.inputs.host());
    recorded.inputs.upload(present);
    recorded.recorder.zero_carried();
    recorded.recorder.run();
    for (Gathered& output : outputs) output.take_batch(left.first(present));
    left = left.subspan(present);
  }
  Dataset results;
  for (const Gathered& output : outputs) output.add_to(results);
  return results;
}

}  // namespace cairnn
