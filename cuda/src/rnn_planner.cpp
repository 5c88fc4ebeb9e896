#include "rnn_planner.h"

#include <cstdlib>
#include <sstream>

#include "cairnn/core/error.h"
#include "cairnn/core/precision.h"
#include "cudnn_rnn.h"
#include "reset_before_gru.h"
#include "rnn_trial.h"

namespace cairnn::cuda {
namespace {

std::string shape_key(const RnnSpec& spec, Precision precision) {
  std::ostringstream key;
  key << (spec.cell == Cell::lstm ? "lstm" : (spec.cell == Cell::gru ? "gru" : "rnn")) << ','
      << spec.layers << 'x' << spec.hidden_size << (spec.dropout.empty() ? "," : ",dropout,")
      << (spec.one_hot ? "one_hot" : "input") << spec.input_size << ',' << spec.streams << 'x'
      << spec.steps << ',' << (spec.training ? "train" : "infer") << ','
      << cairnn::name_of(precision);
  return key.str();
}

// A trial cannot recover from a kernel that hangs or faults, so users have a way round it.
std::optional<RnnAlgorithm> algorithm_from_environment() {
  const char* set = std::getenv("CAIRNN_RNN_ALGORITHM");
  const std::string value = set == nullptr ? "" : set;
  const std::optional<RnnAlgorithm> asked = algorithm_named(value);
  if (asked || value.empty() || value == "auto") return asked;
  throw InputError("CAIRNN_RNN_ALGORITHM cannot be '" + value +
                   "'. Use auto or standard, or else persistent, persistent_small or wavefront");
}

// One layer that cannot be captured costs the whole step its graph, so that outranks speed.
RnnMethod fastest_sound(RnnTrial& trial, const std::vector<RnnMethod>& methods) {
  // A later method must win by more than timings scatter, so that runs tend to choose alike.
  constexpr double kShareToBeat = 0.95;
  RnnMethod best = methods.front();
  RnnTrial::Outcome to_beat = trial.examine(best);
  for (const RnnMethod& method : std::span(methods).subspan(1)) {
    const RnnTrial::Outcome outcome = trial.examine(method);
    const bool faster = outcome.milliseconds < kShareToBeat * to_beat.milliseconds;
    if (outcome.sound && (outcome.captured == to_beat.captured ? faster : outcome.captured)) {
      best = method;
      to_beat = outcome;
    }
  }
  return best;
}

bool can_be_kept(RnnTrial& trial, const RnnMethod& method, const RnnMethod& standard) {
  const RnnTrial::Outcome outcome = trial.examine(method);
  return outcome.sound && (outcome.captured || !trial.examine(standard).captured);
}

}  // namespace

RnnPlanner::RnnPlanner(Context& context)
    : context_(context), asked_(algorithm_from_environment()) {}

std::unique_ptr<RnnPlan> RnnPlanner::make(const RnnSpec& spec) {
  context_.gpu().refuse_in_capture("making a plan");
  if (spec.cell == Cell::gru_reset_before) return make_reset_before_gru(context_, spec);

  const std::string shape = shape_key(spec, context_.precision());
  const RnnMethod method = choose(spec, shape);
  auto plan = make_cudnn_rnn(context_, spec, method);
  proven_.emplace(shape, method.name(context_.precision()));
  if (spec.algorithm.empty()) chosen_[shape] = method.name(context_.precision());
  return plan;
}

RnnMethod RnnPlanner::choose(const RnnSpec& spec, const std::string& shape) {
  const std::vector<RnnMethod> methods = candidate_methods(spec, context_.precision());
  const RnnMethod& standard = methods.front();
  const std::optional<RnnMethod> wanted = methods.size() == 1 ? standard : prescribed(spec, shape);
  if (wanted && (wanted->algorithm == RnnAlgorithm::standard ||
                 proven_.contains({shape, wanted->name(context_.precision())}))) {
    return *wanted;
  }
  try {
    RnnTrial trial(context_, spec);
    if (!wanted) return fastest_sound(trial, methods);
    return can_be_kept(trial, *wanted, standard) ? *wanted : standard;
  } catch (const DeviceError&) {
    // The trial needs more memory than a plan. Any other failure comes again, and is reported then.
    return standard;
  }
}

std::optional<RnnMethod> RnnPlanner::prescribed(const RnnSpec& spec,
                                                const std::string& shape) const {
  const std::optional<RnnAlgorithm> asked =
      spec.algorithm.empty() ? asked_ : algorithm_named(spec.algorithm);
  const auto recorded = chosen_.find(shape);
  if (!asked && recorded == chosen_.end()) return std::nullopt;

  std::vector<RnnMethod> methods = candidate_methods(spec, context_.precision());
  const RnnMethod standard = methods.front();
  if (asked)
    std::erase_if(methods, [&](const RnnMethod& each) { return each.algorithm != *asked; });
  for (const RnnMethod& method : methods) {
    if (recorded != chosen_.end() && method.name(context_.precision()) == recorded->second)
      return method;
  }
  // A record of a persistent algorithm in bf16 ends here too, with what that run really used.
  return methods.empty() ? standard : methods.front();
}

std::string RnnPlanner::tuning() const {
  std::string text;
  for (const auto& [shape, method] : chosen_) {
    text.append(text.empty() ? "" : " ").append(shape).append("=").append(method);
  }
  return text;
}

void RnnPlanner::adopt_tuning(const std::string& tuning) {
  std::istringstream words(tuning);
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) continue;
    const std::string method = word.substr(equals + 1);
    if (algorithm_named(method.substr(0, method.find(':'))))
      chosen_[word.substr(0, equals)] = method;
  }
}

}  // namespace cairnn::cuda
