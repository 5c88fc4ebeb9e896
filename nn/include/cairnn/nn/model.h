#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/ckpt/graph.h"
#include "cairnn/core/device.h"
#include "cairnn/nn/module.h"
#include "cairnn/nn/tape.h"

namespace cairnn {

/// Ids and classes count from 0, and one that the model lacks is an InputError.
struct Batch {
  /// The field of that name. Throws InputError, with the names that there are.
  Var operator[](std::string_view name) const;

  // The fields of these names. A plain BatchSource has just the two, in these shapes.
  Var inputs;   ///< i32 ids [steps, streams], or f32 [steps, streams, features]
  Var targets;  ///< i32 [steps, streams]; negative where nothing is predicted
};

/// What a trainer trains.
class Model : public Module {
 public:
  /// Records the pass. It is called once for each batch shape and mode, not for each batch.
  virtual Loss forward(Tape& tape, const Batch& batch) const = 0;
};

/// One replica's part of a batch's streams.
struct StreamRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Batches of one shape, in which each stream goes on from where it was in the batch before. Every
/// replica has an equal source. Its `visit` names its place in the data, in host memory, so that a
/// run resumes there; `on_restored` may find that the batch shape has changed.
///
/// It fills its batches on the device, and a GPU checks the ids of only the first. For anything but
/// such streams, see FieldSource and cairnn/nn/dataset.h.
class BatchSource : public ckpt::Trackable {
 public:
  virtual std::int64_t steps() const = 0;
  /// Of all replicas together.
  virtual std::int64_t streams() const = 0;
  /// 0 if the inputs are ids.
  virtual std::int64_t features() const { return 0; }

  virtual void start_epoch() = 0;
  virtual std::int64_t batches_left() const = 0;
  /// Queues the filling of the tensors with the streams `mine`, and moves all streams on.
  virtual void next(Device& device, StreamRange mine, const Tensor& inputs,
                    const Tensor& targets) = 0;
};

/// One named tensor of a batch. It is [steps, streams, features...], or without steps [streams,
/// features...].
struct Field {
  std::string name;
  DType dtype = DType::f32;  ///< or i32
  std::int64_t steps = 0;    ///< the most that a sequence has; 0 if it is no sequence
  Shape features = {};
  /// If given, the i32 field [streams] that holds each sequence's length.
  std::string lengths = {};

  bool operator==(const Field&) const = default;
};

/// Batches of any named fields, which it fills on the host.
class FieldSource : public BatchSource {
 public:
  virtual std::vector<Field> fields() const = 0;
  /// Writes the streams `mine` to `host`, which has a tensor for each field, and moves all streams
  /// on. Returns how many of them, from the first, have an example. Padding need not be written.
  virtual std::int64_t fill(StreamRange mine, std::span<const Tensor> host) = 0;
  /// Whether each stream goes on in the next batch. If not, carried state is zeroed for each batch.
  virtual bool continues_streams() const { return false; }

 private:
  std::int64_t steps() const final { return 1; }
  void next(Device&, StreamRange, const Tensor&, const Tensor&) final;
};

}  // namespace cairnn
