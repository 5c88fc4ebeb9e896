// Which algorithm is fastest, or runs at all, depends on the shape and the chip. So the
// first plan of a shape tries the candidates, unless the caller, CAIRNN_RNN_ALGORITHM or a
// checkpoint's record names one, in that order of precedence.
//
// Invariant: no method but the baseline is used before it has passed a trial in this process.

#include "rnn/planner.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "cairnn/core/error.h"
#include "cairnn/core/precision.h"
#include "rnn/time_loop.h"
#include "rnn/trial.h"

namespace cairnn::cuda {
namespace {

// Past these widths the recurrent weights outgrow a multiprocessor, and then the whole chip.
std::int64_t most_small_units(const RnnSpec& spec) {
  return (spec.training ? 128 : 192) * (describe(spec.cell).gates == 1 ? 2 : 1);
}
constexpr std::int64_t kMostPersistentUnits = 1024;

// With n chunks, three layers take (n + 2) / n of one layer's time, but every chunk adds calls.
constexpr std::int64_t kMostChunks = 8;

std::vector<RnnMethod> cudnn_methods(const RnnSpec& spec, Precision run_precision) {
  std::vector<RnnMethod> methods = {{RnnAlgorithm::standard, run_precision}};
  // cuDNN has no persistent kernel in bf16. Asked for one, it runs the standard algorithm unsaid.
  const Precision persistent = run_precision == Precision::bf16 ? Precision::tf32 : run_precision;
  // Nor has it one with a projection.
  const bool may_persist = spec.projection_size == 0;
  if (may_persist && spec.hidden_size <= most_small_units(spec)) {
    methods.push_back({RnnAlgorithm::persistent_small, persistent});
  }
  if (may_persist && spec.hidden_size <= kMostPersistentUnits) {
    methods.push_back({RnnAlgorithm::persistent, persistent});
  }
  // Without dropout between them, one call of the standard algorithm overlaps the layers itself.
  if (!spec.dropout.empty()) {
    const std::int64_t most = std::min(kMostChunks, spec.steps / 2);
    for (const std::int64_t chunks : {most, most / 2}) {
      if (chunks > 1) methods.push_back({RnnAlgorithm::wavefront, run_precision, chunks});
    }
  }
  return methods;
}

/// The methods that may apply on some GPU. The first is the baseline.
std::vector<RnnMethod> candidate_methods(const RnnSpec& spec, Precision run_precision) {
  std::vector<RnnMethod> methods;
  if (suits_cudnn(spec)) methods = cudnn_methods(spec, run_precision);
  methods.push_back({RnnAlgorithm::stepwise, run_precision});
  if (can_be_resident(spec)) methods.push_back({RnnAlgorithm::resident, run_precision});
  return methods;
}

// Checkpoints store these keys, so their form must stay.
std::string shape_key(const RnnSpec& spec, Precision precision) {
  return fmt::format(
      "{},{}x{},{}{}{}{}{}{},{}x{},{},{}", describe(spec.cell).name, spec.layers, spec.hidden_size,
      spec.projection_size == 0 ? "" : fmt::format("projection{},", spec.width()),
      spec.ragged ? "lengths," : "", spec.resets ? "resets," : "",
      spec.dropout.empty() ? "" : "dropout,", spec.one_hot ? "one_hot" : "input", spec.input_size,
      spec.streams, spec.steps, spec.training ? "train" : "infer", cairnn::name_of(precision));
}

// A trial cannot recover from a kernel that hangs or faults, so users have a way round it.
std::optional<RnnAlgorithm> algorithm_from_environment() {
  const char* set = std::getenv("CAIRNN_RNN_ALGORITHM");
  const std::string value = set == nullptr ? "" : set;
  const std::optional<RnnAlgorithm> asked = algorithm_named(value);
  if (asked || value.empty() || value == "auto") return asked;
  throw InputError("CAIRNN_RNN_ALGORITHM cannot be '" + value +
                   "'. Use auto or standard, or else persistent, persistent_small, wavefront, "
                   "stepwise or resident");
}

// One layer that cannot be captured costs the whole training step its graph, so that outranks
// speed.
bool beats(const RnnTrial::Outcome& later, const RnnTrial::Outcome& best) {
  // A later method must win by more than timings scatter, so that runs tend to choose alike.
  constexpr double kShareToBeat = 0.95;
  if (!later.fault.empty() || !best.fault.empty()) return later.fault.empty();
  if (later.captured != best.captured) return later.captured;
  return later.milliseconds < kShareToBeat * best.milliseconds;
}

RnnTrial::Outcome find_fastest(RnnTrial& trial, std::span<const RnnMethod> methods) {
  constexpr int kReplays = 3;
  RnnTrial::Outcome best = trial.examine(methods.front(), kReplays);
  for (const RnnMethod& method : methods.subspan(1)) {
    if (RnnTrial::Outcome later = trial.examine(method, kReplays); beats(later, best)) best = later;
  }
  return best;
}

RnnTrial::Outcome confirm(RnnTrial& trial, const RnnMethod& method, const RnnMethod& baseline) {
  RnnTrial::Outcome outcome = trial.examine(method, /*replays=*/1);
  if (outcome.fault.empty() && !outcome.captured && trial.examine(baseline, 1).captured) {
    outcome.fault = "it cannot be captured in a CUDA graph";
  }
  return outcome;
}

// The resident kernels and their layout depend on neither the steps nor the streams, so a few of
// each can vouch for them where there is no room for all.
RnnTrial::Outcome confirm_briefly(Context& context, RnnSpec spec, const RnnMethod& resident,
                                  const RnnMethod& baseline) {
  constexpr std::int64_t kFew = 4;
  spec.steps = std::min(spec.steps, kFew);
  spec.streams = std::min(spec.streams, kFew);
  RnnTrial trial(context, spec);
  return confirm(trial, resident, baseline);
}

/// Confirms the method that is wanted, or else finds the fastest. The first is the one to beat.
RnnTrial::Outcome hold_trial(Context& context, const RnnSpec& spec,
                             std::span<const RnnMethod> methods,
                             const std::optional<RnnMethod>& wanted, const RnnMethod& baseline) {
  try {
    RnnTrial trial(context, spec);
    return wanted ? confirm(trial, *wanted, baseline) : find_fastest(trial, methods);
  } catch (const DeviceError&) {
    const RnnMethod untimed = wanted.value_or(methods.front());
    if (untimed.algorithm != RnnAlgorithm::resident) throw;
    return confirm_briefly(context, spec, untimed, baseline);
  }
}

}  // namespace

PlanningKernels::PlanningKernels(Context& context, std::vector<std::string>& warnings)
    : BasicKernels(context), warnings_(warnings), asked_(algorithm_from_environment()) {}

std::unique_ptr<RnnPlan> PlanningKernels::make_rnn(const RnnSpec& spec) {
  context_.gpu().refuse_in_capture("making a plan");
  if (!spec.bidirectional && !spec.ragged) return plan_one_way(spec);
  return make_layer_by_layer(context_, spec,
                             [&](const RnnSpec& layer) { return plan_one_way(layer); });
}

std::unique_ptr<RnnPlan> PlanningKernels::plan_one_way(const RnnSpec& spec) {
  const std::string shape = shape_key(spec, context_.precision());
  const RnnMethod method = choose(spec, shape);
  auto plan = make_plan(context_, spec, method);
  if (spec.algorithm.empty()) chosen_[shape] = method.name(context_.precision());
  return plan;
}

RnnMethod PlanningKernels::choose(const RnnSpec& spec, const std::string& shape) {
  std::vector<RnnMethod> methods = candidate_methods(spec, context_.precision());
  const RnnMethod baseline = methods.front();
  std::optional<RnnMethod> wanted = prescribed(spec, shape, methods);
  // cuDNN's standard algorithm does the same as stepwise in fewer launches, so that is not timed.
  std::erase_if(methods, [&](const RnnMethod& each) {
    if (each.algorithm == RnnAlgorithm::resident) return !fits_on(context_.gpu(), spec);
    return each.algorithm == RnnAlgorithm::stepwise && suits_cudnn(spec);
  });
  // Where cuDNN does not apply, resident is the default, which stepwise has to beat.
  if (!suits_cudnn(spec)) std::ranges::reverse(methods);
  if (!wanted && methods.size() == 1) wanted = baseline;
  if (wanted) {
    if (wanted->algorithm == baseline.algorithm) return baseline;
    const auto known = usable_.find({shape, wanted->name(context_.precision())});
    if (known != usable_.end()) return known->second ? *wanted : baseline;
  }
  RnnTrial::Outcome verdict{.method = wanted.value_or(baseline)};
  try {
    verdict = hold_trial(context_, spec, methods, wanted, baseline);
  } catch (const DeviceError& error) {
    // The trial needs more memory than a plan. Any other failure comes again, and ends the run.
    verdict.fault = std::string("no trial could be set up. ") + error.what();
  }
  const std::string name = verdict.method.name(context_.precision());
  usable_[{shape, name}] = verdict.fault.empty();
  if (verdict.fault.empty()) return verdict.method;
  warnings_.push_back("the layers " + shape + " get the " +
                      std::string(name_of(baseline.algorithm)) + " algorithm" +
                      (wanted ? " in place of " + name + ", which rounds differently"
                              : ", since none passed a trial") +
                      ". The cause: " + verdict.fault);
  return baseline;
}

std::optional<RnnMethod> PlanningKernels::prescribed(const RnnSpec& spec, const std::string& shape,
                                                     std::vector<RnnMethod> methods) const {
  const std::optional<RnnAlgorithm> asked =
      spec.algorithm.empty() ? asked_ : algorithm_named(spec.algorithm);
  const auto recorded = chosen_.find(shape);
  if (!asked && recorded == chosen_.end()) return std::nullopt;

  const RnnMethod baseline = methods.front();
  if (asked)
    std::erase_if(methods, [&](const RnnMethod& each) { return each.algorithm != *asked; });
  for (const RnnMethod& method : methods) {
    if (recorded != chosen_.end() && method.name(context_.precision()) == recorded->second)
      return method;
  }
  // A record of a persistent algorithm in bf16 ends here too, with what that run really used.
  return methods.empty() ? baseline : methods.front();
}

std::string PlanningKernels::tuning() const {
  std::string text;
  for (const auto& [shape, method] : chosen_) {
    text.append(text.empty() ? "" : " ").append(shape).append("=").append(method);
  }
  return text;
}

void PlanningKernels::adopt_tuning(const std::string& tuning) {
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
