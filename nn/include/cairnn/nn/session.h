#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/ckpt/restore.h"
#include "cairnn/ckpt/writer.h"
#include "cairnn/nn/dataset.h"
#include "cairnn/nn/metrics.h"
#include "cairnn/nn/model.h"

// A Module only describes its parameters. A Session gives them values, and a Predictor computes
// with those. The thread that drives the device uses them; a wrong name or shape is an InputError.
namespace cairnn {

/// Numbers in host memory, row-major.
struct HostArray {
  Shape shape;
  std::vector<float> values;
};

/// What a model computes from a batch's fields, by name.
using Outputs = std::map<std::string, Var, std::less<>>;
using BatchFunction = std::function<Outputs(Tape&, const Batch&)>;

struct OnnxOptions {
  /// The sequences whose number of steps is fixed, as a model that unrolls a loop over them needs.
  std::vector<std::string> fixed_steps = {};
};

struct LoadOptions {
  /// A run folder means its best checkpoint, or its latest if it has no best. False is the latest.
  bool prefer_best = true;
  /// Averaged weights are taken only where the checkpoint has them.
  ckpt::Weights weights = ckpt::Weights::averaged;
  ckpt::Warn warn;
};

/// A model's values on a device. The device and the model must outlive it.
class Session {
 public:
  /// The values that a Trainer with this seed starts from.
  Session(Device& device, const Module& model, std::uint64_t seed = 0);
  /// `path` is whatever ckpt::Reader opens: a run folder, a checkpoint, or another program's file.
  /// Throws if its weights are not just those of the model, or are not finite.
  static Session load(Device& device, const Module& model, const std::filesystem::path& path,
                      const LoadOptions& options = {});
  Session(Device&, const Module&&, std::uint64_t = 0) = delete;
  static Session load(Device&, const Module&&, const std::filesystem::path&,
                      const LoadOptions& = {}) = delete;
  Session(Session&&) = default;
  Session& operator=(Session&&) = default;

  /// Paths such as "rnn/weight_ih_l0".
  std::vector<std::string> parameter_names() const;
  HostArray parameter(std::string_view name) const;
  /// Predictors see the new values from their next call on.
  void set_parameter(std::string_view name, std::span<const float> values);

  /// The loss and metrics over one epoch of `source`, from zero state. The model must be a Model.
  Metrics evaluate(BatchSource& source) const;
  /// The function's outputs for each example, as columns in the same order. An output is [streams,
  /// ...] or [steps, streams, ...], and the rest of its axes become its features.
  Dataset predict(const Dataset& examples, const BatchFunction& function,
                  std::int64_t batch_size = 256) const;

  /// Writes a checkpoint of the values, and returns once it is durable.
  void save(const std::filesystem::path& folder, ckpt::SaveOptions options = {}) const;
  /// Writes one safetensors file with PyTorch's names, such as "rnn.weight_ih_l0".
  void save_state_dict(const std::filesystem::path& file) const;
  /// Writes the function, with these values, as an ONNX model. Its inputs are the fields that the
  /// function uses and each carried state, such as "h". Its outputs are the function's, and each
  /// state again, such as "h_out". Integers are int64; steps and streams are dynamic. Throws
  /// InputError, naming the operation, if one cannot be exported.
  void export_onnx(const std::filesystem::path& file, const std::vector<Field>& fields,
                   const BatchFunction& function, const OnnxOptions& options = {}) const;

 private:
  friend struct SessionState;
  Session() = default;

  std::shared_ptr<struct SessionState> state_;
};

/// A view of host memory: features [steps, streams, features], or ids [steps, streams].
struct Input {
  Input(const Shape& input_shape, std::span<const float> features)
      : shape(input_shape), dtype(DType::f32), bytes(std::as_bytes(features)) {}
  Input(const Shape& input_shape, std::span<const std::int32_t> ids)
      : shape(input_shape), dtype(DType::i32), bytes(std::as_bytes(ids)) {}

  Shape shape;
  DType dtype;
  std::span<const std::byte> bytes;
  /// One for each stream, or none for whole sequences. Inputs whose steps go together share it.
  std::span<const std::int32_t> lengths;
  bool is_sequence = true;  ///< false for [streams, ...]
};
using Inputs = std::map<std::string, Input, std::less<>>;
/// Their padding is 0, and integers become floats.
using Results = std::map<std::string, HostArray, std::less<>>;

/// Runs a function of the tape on a session's values, without dropout. The function is recorded
/// when it meets a new shape, and then replayed, whatever the lengths. It has a recurrent state of
/// its own, so several predictors can share a session, whose values it keeps alive. The session's
/// device and model must outlive it.
class Predictor {
 public:
  using Function = std::function<Var(Tape&, const Var& input)>;

  Predictor(const Session& session, Function function);
  /// For several inputs and outputs, by name.
  static Predictor of_batches(const Session& session, BatchFunction function);
  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  /// Runs a batch from zero state.
  HostArray run(const Input& input);
  /// Goes on, by any number of steps, from the state that the last call left.
  HostArray step(const Input& input);
  /// The same, for one that of_batches made.
  Results run_named(const Inputs& inputs);
  Results step_named(const Inputs& inputs);

  /// Zeroes the state. After it, the number of streams may change.
  void reset();
  /// [layers, streams, width], by a path such as "rnn/h". It has no streams after a reset.
  HostArray state(std::string_view name) const;
  void set_state(std::string_view name, const HostArray& state);

 private:
  struct State;
  explicit Predictor(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace cairnn
