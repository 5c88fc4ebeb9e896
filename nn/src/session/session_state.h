#pragma once

#include <memory>

#include "cairnn/nn/session.h"
#include "graph/recorder.h"

namespace cairnn {

/// An f32 tensor in a device's memory, as the checkpoint library names it.
ckpt::TensorRef device_ref(const Tensor& tensor);
/// Copies into `device`'s memory for a restore.
ckpt::Upload uploader(Device& device);
/// Waits for the device's work, and gives the f32 tensor's values.
HostArray to_host(Device& device, const Tensor& tensor);

/// What is behind a Session. A checkpoint sees its flat buffer as the tree of its module.
struct SessionState final : ckpt::Trackable {
  SessionState(Device& on, const Module& model)
      : device(on), layout(model), weights{.values = Array(on, {layout.elements()})} {}

  static const std::shared_ptr<SessionState>& of(const Session& session) { return session.state_; }
  /// A session whose values are all 0.
  static Session zeros(Device& device, const Module& model);

  const Tensor& values() const { return weights.values.tensor(); }
  Tensor parameter(std::string_view name) const;
  /// Throws Error, naming `origin`, unless all values are finite.
  void require_finite(const std::filesystem::path& origin) const;
  void visit(ckpt::Visitor& visitor) override;

  std::shared_ptr<const Module> owned_model;  ///< if no one else keeps the model alive
  Device& device;
  Layout layout;
  Weights weights;
};

}  // namespace cairnn
