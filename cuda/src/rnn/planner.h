#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "kernels/kernels.h"
#include "rnn/cells.h"
#include "rnn/method.h"

namespace cairnn::cuda {

/// Adds the plans, each with the method that was right and fastest in a trial on this GPU. Methods
/// round differently, so a shape keeps the one that it first got, or that an earlier run recorded.
class PlanningKernels final : public BasicKernels {
 public:
  /// It adds to `warnings` when it falls back on the baseline. Both must outlive it.
  PlanningKernels(Context& context, std::vector<std::string>& warnings);

  std::unique_ptr<RnnPlan> make_rnn(const RnnSpec& spec) override;
  bool overlaps_layers(const RnnSpec& spec) const override {
    return spec.is_plain() && suits_cudnn(spec);
  }
  /// Words of the form shape=method.
  std::string tuning() const;
  /// Words that it cannot read are ignored.
  void adopt_tuning(const std::string& tuning);

 private:
  std::unique_ptr<RnnPlan> plan_one_way(const RnnSpec& spec);
  RnnMethod choose(const RnnSpec& spec, const std::string& shape);
  /// Of the candidates, the one that the user's wish or the record leaves, if there is either.
  std::optional<RnnMethod> prescribed(const RnnSpec& spec, const std::string& shape,
                                      std::vector<RnnMethod> methods) const;

  std::vector<std::string>& warnings_;
  std::optional<RnnAlgorithm> asked_;
  std::map<std::string, std::string> chosen_;
  /// Whether a method can be used for a shape, once this process knows.
  std::map<std::pair<std::string, std::string>, bool> usable_;
};

}  // namespace cairnn::cuda
