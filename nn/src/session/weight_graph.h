#pragma once

#include "cairnn/ckpt/restore.h"
#include "cairnn/core/device.h"
#include "graph/layout.h"

namespace cairnn::train {

/// An f32 tensor in a device's memory, as the checkpoint library names it.
ckpt::TensorRef device_ref(const Tensor& tensor);

/// Copies into `device`'s memory for a restore.
ckpt::Upload uploader(Device& device);

/// A flat buffer of weights, seen as the tree of its module.
class WeightGraph : public ckpt::Trackable {
 public:
  WeightGraph(const Layout& layout, const Tensor& values) : layout_(layout), values_(values) {}

  void visit(ckpt::Visitor& visitor) override { visit_module(layout_.root(), visitor); }

 private:
  void visit_module(const Module& module, ckpt::Visitor& visitor) const;

  const Layout& layout_;
  Tensor values_;
};

}  // namespace cairnn::train
