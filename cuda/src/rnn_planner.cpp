#include "rnn_planner.h"

#include <array>
#include <cstdlib>
#include <sstream>
#include <string_view>
#include <utility>

#include "cairnn/core/error.h"
#include "cudnn_rnn.h"
#include "reset_before_gru.h"
#include "rnn_trial.h"

namespace cairnn::cuda {
namespace {

constexpr std::array<std::pair<cudnnRNNAlgo_t, std::string_view>, 3> kAlgorithmNames = {{
    {CUDNN_RNN_ALGO_STANDARD, "standard"},
    {CUDNN_RNN_ALGO_PERSIST_STATIC, "persistent"},
    {CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H, "persistent_small"},
}};

std::string shape_key(const RnnSpec& spec, Precision precision) {
  std::ostringstream key;
  key << (spec.cell == Cell::lstm ? "lstm" : (spec.cell == Cell::gru ? "gru" : "rnn")) << ','
      << spec.layers << 'x' << spec.hidden_size << ',' << (spec.one_hot ? "one_hot" : "input")
      << spec.input_size << ',' << spec.streams << 'x' << spec.steps << ','
      << (spec.training ? "train" : "infer") << ','
      << (precision == Precision::bf16 ? "bf16" : (precision == Precision::tf32 ? "tf32" : "fp32"));
  return key.str();
}

// Persistent algorithms keep the recurrent weights on the chip for a whole sequence. The limits
// follow those that PyTorch found for them: a wide stack keeps the standard algorithm, which can
// run its layers side by side.
cudnnRNNAlgo_t preferred_algorithm(const RnnSpec& spec, Precision precision) {
  const std::int64_t small = (spec.training ? 128 : 192) * (spec.cell == Cell::rnn ? 2 : 1);
  if (spec.hidden_size <= small) return CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H;
  if (precision == Precision::bf16 && spec.cell != Cell::gru && spec.layers == 1 &&
      spec.hidden_size <= 1024 && spec.hidden_size % 128 == 0 && spec.streams <= 128 &&
      spec.streams % 8 == 0) {
    return CUDNN_RNN_ALGO_PERSIST_STATIC;
  }
  return CUDNN_RNN_ALGO_STANDARD;
}

// A trial cannot recover from a kernel that hangs or faults, so users have a way round it.
bool standard_is_asked_for() {
  const char* set = std::getenv("CAIRNN_RNN_ALGORITHM");
  const std::string value = set == nullptr ? "" : set;
  if (value.empty() || value == "auto") return false;
  if (value == "standard") return true;
  throw InputError("CAIRNN_RNN_ALGORITHM cannot be '" + value + "'. Use auto or standard");
}

}  // namespace

RnnPlanner::RnnPlanner(Context& context, const std::string& tuning)
    : context_(context), only_standard_(standard_is_asked_for()) {
  std::istringstream words(tuning);
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) continue;
    for (const auto& [algorithm, name] : kAlgorithmNames) {
      if (word.substr(equals + 1) == name) chosen_[word.substr(0, equals)] = algorithm;
    }
  }
}

std::unique_ptr<RnnPlan> RnnPlanner::make(const RnnSpec& spec) {
  context_.gpu().refuse_in_capture("making a plan");
  if (spec.cell == Cell::gru_reset_before) return make_reset_before_gru(context_, spec);

  const std::string key = shape_key(spec, context_.precision());
  const auto known = chosen_.find(key);
  const cudnnRNNAlgo_t algorithm =
      known != chosen_.end() ? known->second : preferred_algorithm(spec, context_.precision());
  if (algorithm != CUDNN_RNN_ALGO_STANDARD && !only_standard_) {
    try {
      auto plan = make_tried_rnn(context_, spec, algorithm);
      chosen_[key] = algorithm;
      return plan;
    } catch (const DeviceError&) {
      // If the algorithm was not to blame, the standard one fails too, and reports it.
      cudaGetLastError();
    }
  }
  auto plan = make_cudnn_rnn(context_, spec, CUDNN_RNN_ALGO_STANDARD);
  chosen_[key] = CUDNN_RNN_ALGO_STANDARD;
  return plan;
}

std::string RnnPlanner::tuning() const {
  std::string text;
  for (const auto& [key, chosen] : chosen_) {
    for (const auto& [algorithm, name] : kAlgorithmNames) {
      if (algorithm != chosen) continue;
      text.append(text.empty() ? "" : " ").append(key).append("=").append(name);
    }
  }
  return text;
}

}  // namespace cairnn::cuda
