#pragma once

#include <vector>

#include "base/slices.h"
#include "cairnn/ckpt/restore.h"
#include "format/source.h"

namespace cairnn::ckpt {

/// Copies from a checkpoint into memory, in two phases so that a failure changes nothing.
class Transfer {
 public:
  struct Loss {
    RestoreReport::LostSlice what;
    std::string cause;
  };

  Transfer(const Reader& checkpoint, Upload upload);

  /// Plans to fill what `targets` overlap of `source`, an entry of checkpoint.tensors(). `key`
  /// names it in losses.
  void add(const std::string& key, const TensorInfo& source, const std::vector<Slice>& targets);
  /// Takes the slices whose loss is tolerated, and has happened, off the plan, and returns them.
  std::vector<Loss> drop_losses(ReplicaLoss replica_loss);
  /// Checks all the planned bytes.
  void verify();
  /// Does the copies. It may be called only once.
  void run();

 private:
  struct Item {
    std::string key;
    std::size_t tensor;
    std::size_t slice;
    std::vector<Scatter> overlaps;  ///< one for each target that the slice meets
    std::byte* place = nullptr;     ///< where in host memory it can be read to as it is, if at all
  };
  /// The host memory within which an item writes.
  struct Reach {
    std::uintptr_t begin, end;
    std::size_t item;
  };

  void keep_order_where_targets_overlap();

  Source& source_;
  Upload upload_;
  std::vector<Item> items_;
  std::vector<Reach> reaches_;
};

}  // namespace cairnn::ckpt
