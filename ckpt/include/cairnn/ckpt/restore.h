#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "cairnn/ckpt/graph.h"
#include "cairnn/ckpt/reader.h"

namespace cairnn::ckpt {

/// Copies to a tensor that is `on_device`. `host` is reused once it returns.
using Upload = std::function<void(void* device, const void* host, std::size_t bytes)>;

enum class RestoreMode {
  strict,  ///< nothing may be missing or unused
  backup,  ///< the weights must match; auxiliary state may be missing, with a warning for each
  partial  ///< anything may be missing, with a warning for each
};

struct RestoreOptions {
  RestoreMode mode = RestoreMode::backup;
  Purpose purpose = Purpose::resume;
  Upload upload;
  Warn warn;
  /// For tensors that are of no use if the restore fails: each byte is checked as it is copied, not
  /// before, so the files are read once. After DamagedError the tensors may hold anything.
  bool one_pass = false;
};

/// What is missing or lost keeps the value that it had.
struct RestoreReport {
  struct LostSlice {
    std::string key;
    SliceInfo slice;
  };

  std::vector<std::string> restored;  ///< keys in the graph
  std::vector<std::string> missing;   ///< keys in the graph that were never saved
  std::vector<std::string> unused;    ///< keys in the checkpoint
  /// Neither of these gets a warning from the library unless `warn` is empty: the caller knows
  /// better what they mean.
  std::vector<std::string> grown;  ///< resizable tensors that are larger than they were
  std::vector<LostSlice> lost;     ///< in lost or damaged replica files
};

/// Follows the saved graph's edges, so an object matches by any path that was saved. It verifies
/// and plans first: MismatchError and DamagedError leave the graph as it was. A wrong shape or type
/// always fails, and so does matching nothing. It holds a few MiB, whatever the tensors' sizes,
/// so it reads the files twice unless they were verified before. A few threads share the reading.
RestoreReport restore(const Reader& checkpoint, const GraphView& graph,
                      const RestoreOptions& options = {});

enum class Weights { trained, averaged };

/// Restores the weights alone, and reads nothing else. `averaged` takes each weight's average
/// where there is one.
RestoreReport load_weights(const Reader& checkpoint, const GraphView& model,
                           Weights which = Weights::averaged, const RestoreOptions& options = {});

/// One line of a warm start's map.
struct Assignment {
  /// A key, or a scope: "a/" holds "a/w" but not "a_1/w", and "/" is the root. For PyTorch's
  /// names, a scope may also end in '.', and dots in a checkpoint's keys may stand for slashes.
  std::string source;
  /// A key or scope of the model, a variable, or a variable's partitions.
  std::variant<std::string, TensorRef, std::vector<Slice>> target;
};

/// Overwrites the mapped variables, reading no others; a scope stands for all the weights in it.
/// Here and in a restore, PyTorch's `weight_raw` stands for `weight`, which WeightDrop has masked.
/// Later lines and calls add to earlier ones. Returns the model's keys that were set. Nothing has
/// changed if it throws TensorNotFound (no such source), MismatchError or DamagedError.
std::vector<std::string> init_from_checkpoint(const Reader& checkpoint, const GraphView& model,
                                              const std::vector<Assignment>& map,
                                              const Upload& upload = {});
/// May also throw CheckpointNotFound.
std::vector<std::string> init_from_checkpoint(const Path& checkpoint, const GraphView& model,
                                              const std::vector<Assignment>& map,
                                              const Upload& upload = {});

}  // namespace cairnn::ckpt
