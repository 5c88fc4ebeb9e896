#include "rnn/arguments.h"

#include <limits>
#include <string>
#include <utility>

#include "rnn/stack.h"

namespace cairnn::cpu {
namespace {

void require_shape(const Tensor& tensor, const Shape& shape, const char* what, Index index = -1) {
  if (tensor.dtype == DType::f32 && tensor.shape == shape) return;
  throw InputError(what + (index < 0 ? "" : " " + std::to_string(index)) + " must be f32 " +
                   shape.to_string() + ", and has the shape " + tensor.shape.to_string());
}

}  // namespace

CheckedArguments::CheckedArguments(const RnnArguments& arguments)
    : spec_{.cell = arguments.cell,
            .input_size = arguments.input_size,
            .hidden_size = arguments.hidden_size,
            .layers = arguments.layers,
            .steps = arguments.steps,
            .streams = arguments.streams,
            .bidirectional = arguments.bidirectional,
            .projection_size = arguments.projection_size,
            .resets = !arguments.resets.empty()},
      bias_(arguments.bias),
      batch_{spec_.steps, spec_.streams} {
  constexpr Index kMost = std::numeric_limits<std::int32_t>::max();
  if (std::max({spec_.input_size, spec_.hidden_size, spec_.layers, spec_.steps, spec_.streams}) >
      kMost) {
    throw InputError("a recurrent stack's sizes must all be below 2^31");
  }
  require_runnable(spec_);
  if (spec_.projection_size < 0 || spec_.projection_size >= spec_.hidden_size ||
      (spec_.projection_size > 0 && !describe(spec_.cell).has_cell_state)) {
    throw InputError("only an LSTM has a projection, whose size is below its hidden size");
  }
  if (arguments.threads < 1 || arguments.precision == Precision::tf32) {
    throw InputError("a recurrent call needs at least one thread, and fp32 or bf16");
  }
  rows_ = spec_.steps * spec_.streams;
  if (!arguments.batch_sizes.empty()) unpack(arguments.batch_sizes);
  if (spec_.resets && std::ssize(arguments.resets) != rows_) {
    throw InputError("there are " + std::to_string(arguments.resets.size()) + " resets for " +
                     std::to_string(rows_) + " rows of input");
  }
  // A call in which nothing is reset keeps less, and copies less.
  spec_.resets = std::ranges::any_of(arguments.resets, [](auto flag) { return flag != 0; });
  if (spec_.resets) batch_.resets = arguments.resets.data();
  if (arguments.input.sequences.data == nullptr) throw InputError("the input has no data");
  check(arguments.input, /*is_written=*/false);
}

void CheckedArguments::unpack(std::span<const std::int64_t> batch_sizes) {
  if (std::ssize(batch_sizes) != spec_.steps || batch_sizes.front() != spec_.streams ||
      batch_sizes.back() < 1 || !std::ranges::is_sorted(batch_sizes, std::greater{})) {
    throw InputError(
        "batch_sizes must have one entry for each step, start at the batch size, never rise, and "
        "stay above 0");
  }
  lengths_.resize(spec_.streams);
  rows_ = 0;
  for (const Index running : batch_sizes) {
    first_rows_.push_back(std::exchange(rows_, rows_ + running));
    for (Index stream = 0; stream < running; ++stream) ++lengths_[stream];
  }
  batch_.first_rows = first_rows_.data();
  spec_.ragged = batch_sizes.back() < spec_.streams;
  if (spec_.ragged) batch_.lengths = lengths_.data();
}

std::vector<RnnWeights> CheckedArguments::by_layer(std::span<const Tensor> flat,
                                                   bool may_be_absent) const {
  const auto refuse_count = [&](const char* fault) {
    throw InputError(std::to_string(flat.size()) + " weights are too " + fault + " for this stack");
  };
  std::vector<RnnWeights> layers;
  layers.reserve(flat.size() / 2);
  Index next = 0;
  for (Index index = 0; index < spec_.layers * spec_.directions(); ++index) {
    const RnnSpec layer = spec_.layer(index / spec_.directions());
    RnnWeights& weights = layers.emplace_back();
    for (std::size_t which = 0; which < kFirstCellVector + describe(spec_.cell).vectors.size();
         ++which) {
      const Shape shape = layer.weight_shape(which);
      if (shape.rank() == 0 || (!bias_ && layer.is_bias(which))) continue;
      if (next == std::ssize(flat)) refuse_count("few");
      weights[which] = flat[next];
      if (weights[which] || !may_be_absent) require_shape(weights[which], shape, "weight", next);
      if (!weights[which] && !may_be_absent) throw InputError("a weight has no data");
      ++next;
    }
  }
  if (next < std::ssize(flat)) refuse_count("many");
  return layers;
}

void CheckedArguments::check(const RnnValues& values, bool is_written) const {
  if (is_written && values.sequences.feature_stride != 1) {
    throw InputError("the features of sequences that are written must lie side by side");
  }
  const Index count = spec_.layers * spec_.directions();
  if (values.h) require_shape(values.h, {count, spec_.streams, spec_.width()}, "h");
  if (values.c && !describe(spec_.cell).has_cell_state) throw InputError("only an LSTM has a c");
  if (values.c) require_shape(values.c, {count, spec_.streams, spec_.hidden_size}, "c");
}

}  // namespace cairnn::cpu
