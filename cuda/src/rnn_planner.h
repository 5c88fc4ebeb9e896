#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "cairnn/core/rnn_plan.h"
#include "context.h"
#include "rnn_method.h"

namespace cairnn::cuda {

/// Makes plans, each with the method that was right and fastest in a trial on this GPU. Methods
/// round differently, so a shape keeps the one that it first got, or that an earlier run recorded.
class RnnPlanner {
 public:
  explicit RnnPlanner(Context& context);

  std::unique_ptr<RnnPlan> make(const RnnSpec& spec);
  /// Words of the form shape=method.
  std::string tuning() const;
  /// Words that it cannot read are ignored.
  void adopt_tuning(const std::string& tuning);

 private:
  RnnMethod choose(const RnnSpec& spec, const std::string& shape);
  /// The method that the user's wish or the record leaves, if there is either.
  std::optional<RnnMethod> prescribed(const RnnSpec& spec, const std::string& shape) const;

  Context& context_;
  std::optional<RnnAlgorithm> asked_;
  std::map<std::string, std::string> chosen_;
  /// The shapes and methods that have passed a trial in this process.
  std::set<std::pair<std::string, std::string>> proven_;
};

}  // namespace cairnn::cuda
