#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "foreign/pytorch/torch_tensor.h"
#include "format/source.h"

namespace cairnn::ckpt {

/// What it takes beside its own size.
std::uint64_t scalar_memory(const Scalar& value);

/// The leaves of a saved object, named by their paths, and held to limits as they are added.
class TorchLeaves {
 public:
  /// One scalar for values that would bury the rest, such as a history of losses. It spells out as
  /// many as fit, and has a checksum of them all, so that any change to them changes it.
  struct Summary {
    std::string path;
    std::size_t room = 0;  ///< for more text
    std::string text;
    std::uint64_t count = 0;
    std::uint32_t crc = 0;
    bool is_cut = false;
  };

  void add_tensor(const std::string& path, TorchTensor tensor);
  /// To `summary`, unless that is null.
  void add_scalar(const std::string& path, Scalar value, Summary* summary);
  void leave_out(const std::string& path, std::string reason, bool may_hold_tensors);
  /// It takes values at and below `path`, and lives as long as this does.
  Summary* start_summary(const std::string& path, std::size_t room);
  /// The summary of all that comes after the scalars have had their share of memory; null before.
  Summary* overflow();
  /// For other memory that grows with the number of leaves.
  void charge(std::uint64_t bytes) { described_.spend(bytes); }
  /// Turns the summaries into scalars.
  void finish();

  std::map<std::string, TorchTensor> tensors;  ///< each has its `array`
  std::map<std::string, Scalar> scalars;
  std::vector<LeftOut> left_out;

 private:
  std::deque<Summary> summaries_;
  Summary* overflow_ = nullptr;
  Budget described_ = description_budget(kMaxHeaderBytes);
  std::uint64_t scalar_bytes_ = 0;
  std::uint64_t tensor_clashes_ = 0, scalar_clashes_ = 0;
};

/// Adds every value of a saved object to `leaves`, below `path`. Keys, indexes and attributes are
/// joined by "/", and a module's tensors have their state_dict names. What is no number or string,
/// such as None or an object's class, is text in angle brackets. The leaves point into the pickle,
/// which was read from `pickled`. Throws Malformed or Unsupported.
void flatten_torch_object(pickle::Value root, const Bytes& pickled, const std::string& path,
                          TorchLeaves& leaves);

}  // namespace cairnn::ckpt
