#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/core/collective.h"
#include "cairnn/core/device.h"
#include "cairnn/core/error.h"
#include "cairnn/nn/model.h"

namespace cairnn::train {

/// The host's side of a run's replicas. A run alone is a group of one, so callers need no branch.
/// All replicas make the same calls in the same order.
class ReplicaGroup {
 public:
  /// `control` may be null.
  explicit ReplicaGroup(Control* control)
      : control_(control != nullptr && control->size() > 1 ? control : nullptr) {}

  int rank() const { return control_ != nullptr ? control_->rank() : 0; }
  int size() const { return control_ != nullptr ? control_->size() : 1; }
  bool is_root() const { return rank() == 0; }

  /// The first ranks take one more stream when the count does not divide.
  StreamRange share(std::int64_t streams, int of_rank) const;
  StreamRange share(std::int64_t streams) const { return share(streams, rank()); }

  void broadcast(std::string& bytes) const;
  std::vector<std::string> all_gather(std::string_view mine) const;
  bool any(bool mine) const;
  /// Null for a group of one.
  std::unique_ptr<Collective> make_collective(Device& device) const;

  /// Runs `work`. If it throws on any replica, all throw the error of the first that failed, so
  /// that they end together and one message explains it.
  void together(const std::function<void()>& work) const;
  /// For work in together() that waits for something else: renews the others' deadline. Elsewhere
  /// it does nothing.
  void keep_others_waiting() const;
  /// Like together(), for work that only rank 0 does.
  void on_root(const std::function<void()>& work) const {
    together(is_root() ? work : [] {});
  }
  /// Likewise, and all get its result.
  std::string from_root(const std::function<std::string()>& work) const;
  /// Throws InputError with `complaint` and the first rank whose `value` is not rank 0's.
  void require_same(std::string_view value, std::string_view complaint) const;

 private:
  Control* control_;
  mutable bool is_working_ = false;
};

}  // namespace cairnn::train
