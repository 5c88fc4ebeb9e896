#pragma once

#include <span>
#include <vector>

#include "graph/recorder.h"

namespace cairnn {

/// Such as [steps, streams, features].
Shape shape_of(const Field& field, std::int64_t streams);

/// A batch's fields as the inputs of a tape, with their way there from the host.
class BatchInputs {
 public:
  /// Throws InputError for a field that is malformed.
  BatchInputs(Recorder& recorder, const std::vector<Field>& fields);

  const std::vector<Var>& vars() const { return vars_; }
  /// For the caller to fill, a tensor for each field. On the CPU they are the tape's own.
  std::span<const Tensor> host() const { return host_; }
  /// Checks what the host tensors hold, and hands it to the tape.
  void upload(std::int64_t present_streams);
  /// Checks the ids that a source has put straight on the device, which stalls a GPU.
  void check_on_device();

 private:
  Padded on_host(std::size_t field, const std::int32_t* present) const;
  void check_ids(const std::int32_t* present) const;
  void check_lengths(std::size_t field, std::int32_t present) const;

  Recorder& recorder_;
  std::vector<Field> fields_;
  std::vector<Var> vars_;
  std::vector<int> lengths_of_;  // for each field, that of its lengths, or -1
  std::vector<std::vector<float>> staging_;
  std::vector<Tensor> host_;
};

}  // namespace cairnn
