#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/ckpt/restore.h"
#include "cairnn/ckpt/writer.h"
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

  /// Writes a checkpoint of the values, and returns once it is durable.
  void save(const std::filesystem::path& folder, ckpt::SaveOptions options = {}) const;
  /// Writes one safetensors file with PyTorch's names, such as "rnn.weight_ih_l0".
  void save_state_dict(const std::filesystem::path& file) const;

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
};

/// Runs a function of the tape on a session's values, without dropout. The function is recorded
/// when it meets a new shape, and then replayed. It has a recurrent state of its own, so several
/// predictors can share a session, whose values it keeps alive. The session's device and model must
/// outlive it.
class Predictor {
 public:
  using Function = std::function<Var(Tape&, const Var& input)>;

  Predictor(const Session& session, Function function);
  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  /// Runs a batch from zero state.
  HostArray run(const Input& input);
  /// Goes on, by any number of steps, from the state that the last call left.
  HostArray step(const Input& input);

  /// Zeroes the state. After it, the number of streams may change.
  void reset();
  /// [layers, streams, width], by a path such as "rnn/h". It has no streams after a reset.
  HostArray state(std::string_view name) const;
  void set_state(std::string_view name, const HostArray& state);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cairnn
