#include "rnn/cudnn_layers.h"

namespace cairnn::cuda {

CudnnLayers::CudnnLayers(Context& context, const RnnSpec& spec, const RnnMethod& method)
    : context_(context), spec_(spec), chunks_(method.chunks) {
  const std::size_t count = spec.dropout.size() + 1;
  RnnSpec part = spec;
  part.layers = spec.layers / static_cast<std::int64_t>(count);
  stacks_.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    stacks_.emplace_back(context, context.lane(chunks_ > 1 ? i : 0), part, method);
    part.input_size = spec.hidden_size;
  }
}

CudnnStack::Gate CudnnLayers::gate(CudnnStack::Space space, std::int64_t layer,
                                   CudnnStack::Side side, std::int64_t index) const {
  const std::int64_t depth = spec_.layers / std::ssize(stacks_);
  return stacks_[layer / depth].gate(space, layer % depth, side, index);
}

// A stream is followed as far as it has been filled, so the calls are queued chunk by chunk.
void CudnnLayers::forward() {
  for (std::int64_t chunk = 0; chunk < chunks_; ++chunk) {
    stacks_.front().forward(chunk);
    for (std::size_t i = 1; i < stacks_.size(); ++i) {
      const CudnnStack& below = stacks_[i - 1];
      CudnnStack& stack = stacks_[i];
      stack.stream().follow(below.stream());
      drop(stack.stream(), i - 1, stack.chunk(chunk), below.chunk(chunk).y, stack.chunk(chunk).x);
      stack.forward(chunk);
    }
  }
  context_.stream().follow(stacks_.back().stream());
}

void CudnnLayers::backward() {
  stacks_.back().stream().follow(context_.stream());
  for (std::int64_t chunk = chunks_ - 1; chunk >= 0; --chunk) {
    stacks_.back().backward_data(chunk);
    for (std::size_t i = stacks_.size() - 1; i-- > 0;) {
      const CudnnStack& above = stacks_[i + 1];
      CudnnStack& stack = stacks_[i];
      stack.stream().follow(above.stream());
      drop(stack.stream(), i, stack.chunk(chunk), above.chunk(chunk).dx, stack.chunk(chunk).dy);
      stack.backward_data(chunk);
    }
  }
  // The upper layers finish first, and find their gradients while the lower ones catch up.
  for (CudnnStack& stack : stacks_) stack.backward_weights();
  for (const CudnnStack& stack : stacks_) context_.stream().follow(stack.stream());
}

void CudnnLayers::drop(CudaStream& stream, std::size_t lower, const CudnnStack::Chunk& chunk,
                       const Place& from, const Place& to) const {
  dropout(stream, spec_.dropout[lower], {chunk.steps, spec_.streams, spec_.hidden_size},
          chunk.first_step, from, to);
}

}  // namespace cairnn::cuda
