#pragma once

// The recurrent layers of a plan, as cuDNN calls. Without dropout one call covers them all, and
// cuDNN overlaps them. Its own dropout has masks that no other device could repeat, so with dropout
// each layer is a call, and our kernel lies between two. A wavefront wins the overlap back: time is
// cut into chunks, each layer has a stream, and it starts on a chunk once the layer below is done
// with that one.
//
// Invariant: each pass starts from the compute stream and ends with that stream following all the
// others, so to the caller, and to a capture, it is work on the compute stream.

#include <cstdint>
#include <vector>

#include "rnn/cudnn_stack.h"

namespace cairnn::cuda {

class CudnnLayers {
 public:
  /// The spec's input is dense.
  CudnnLayers(Context& context, const RnnSpec& spec, const RnnMethod& method);

  /// From the lowest to the highest, with equally many layers each.
  const std::vector<CudnnStack>& stacks() const { return stacks_; }
  std::int64_t chunks() const { return chunks_; }
  CudnnStack::Gate gate(CudnnStack::Space space, std::int64_t layer, CudnnStack::Side side,
                        std::int64_t index) const;

  /// From the lowest stack's x and all initial states, to the highest one's y and all final states.
  void forward();
  /// From the highest stack's dy, to the lowest one's dx and all gradients.
  void backward();

 private:
  /// Applies the mask between stack `lower` and the next, on the stream of the one that reads `to`.
  void drop(CudaStream& stream, std::size_t lower, const CudnnStack::Chunk& chunk,
            const Place& from, const Place& to) const;

  Context& context_;
  RnnSpec spec_;
  std::int64_t chunks_;
  std::vector<CudnnStack> stacks_;
};

}  // namespace cairnn::cuda
