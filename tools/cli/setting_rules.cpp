// The rules that involve more than one of train's settings.

#include <fmt/core.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>

#include "cairnn/core/error.h"
#include "cli/train_settings.h"

namespace cairnn::cli {
namespace {

/// Memory and swap, within a container's limit.
double host_memory_bytes() {
  struct sysinfo host = {};
  if (sysinfo(&host) != 0) return Arguments::kInfinity;
  double memory = static_cast<double>(host.totalram) * host.mem_unit;
  double limit = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> limit) memory = std::min(memory, limit);
  return memory + static_cast<double>(host.totalswap) * host.mem_unit;
}

void refuse_conflicts(const TrainSettings& settings) {
  check_fractions(settings);
  if (!settings.init_dir.empty() && !settings.init_model.empty()) {
    throw InputError(
        "--init_dir continues a run, and --init_model starts a new one; give only one of them");
  }
  if (settings.init_model.empty() && (settings.weights_only || !settings.init_map.empty())) {
    throw InputError(fmt::format("--{} says how to read --init_model, which is not given",
                                 settings.weights_only ? "weights_only" : "init_map"));
  }
  if (settings.given("batch_size")) require_a_stream_each(settings);
}

void apply_implications(TrainSettings& settings, bool newlines_are_saved) {
  if (settings.encoding == "bytes" && !settings.given("newlines") && !newlines_are_saved) {
    settings.newlines = "keep";
  }
  if (settings.given("decay_rate") && !settings.given("lr_schedule") &&
      settings.lr_schedule == "constant") {
    settings.lr_schedule = "epoch";
    settings.notices.push_back(fmt::format(
        "--decay_rate {0} selects --lr_schedule epoch: the learning rate is multiplied by {0} "
        "after each epoch (add --lr_schedule constant to keep it fixed)",
        settings.decay_rate));
  }
  if (settings.given("decay_rate") && settings.decay_rate != TrainSettings().decay_rate &&
      (settings.lr_schedule == "constant" || settings.lr_schedule == "cosine")) {
    settings.notices.push_back(
        fmt::format("--decay_rate has no effect with --lr_schedule {}; it needs epoch or plateau",
                    settings.lr_schedule));
  }
  if (settings.input_dropout > 0 && settings.embedding_size == 0 && settings.init_model.empty()) {
    settings.notices.emplace_back(
        "--input_dropout has no effect on one-hot input; it needs an --embedding_size above 0");
  }
}

}  // namespace

TrainSettings resolve_settings(const TrainSettings& asked, const TrainSettings* saved) {
  TrainSettings settings = saved != nullptr ? layer_settings(asked, *saved) : asked;
  refuse_conflicts(settings);
  apply_implications(settings, saved != nullptr && saved->given("newlines"));
  check_host_memory(settings, 1, false);
  return settings;
}

void require_a_stream_each(const TrainSettings& settings) {
  if (settings.replicas <= settings.batch_size) return;
  throw InputError(
      fmt::format("--replicas {} is more than the {} streams of --batch_size, and each replica "
                  "needs one; use fewer replicas or a larger batch",
                  settings.replicas, settings.batch_size));
}

void check_fractions(const TrainSettings& settings) {
  constexpr double kRounding = 1e-9;
  if (settings.train_frac + settings.valid_frac > 1 + kRounding) {
    throw InputError(
        fmt::format("--train_frac {} and --valid_frac {} add up to more than 1; lower one of them",
                    settings.train_frac, settings.valid_frac));
  }
}

void check_host_memory(const TrainSettings& settings, std::int64_t vocab_size,
                       bool trains_on_host) {
  constexpr double kGiB = 1 << 30;
  const double gates = settings.model == "lstm" ? 4 : settings.model == "rnn" ? 1 : 3;
  const double hidden = settings.hidden_size;
  const auto vocabulary = static_cast<double>(vocab_size);
  const double input = settings.embedding_size > 0 ? settings.embedding_size : vocabulary;
  const double weights = gates * hidden * (input + (2.0 * settings.num_layers - 1) * hidden) +
                         vocabulary * (settings.embedding_size + hidden);
  const double positions = static_cast<double>(settings.batch_size) * settings.num_unrollings;

  // A snapshot holds the weights and Adam's two moments; training adds those and the gradients.
  const double model_bytes = sizeof(float) * weights * (trains_on_host ? 7 : 3);
  const double floats_a_position =
      trains_on_host ? (gates + 1) * hidden * settings.num_layers + vocabulary : 2;
  const double batch_bytes = sizeof(float) * positions * floats_a_position;
  const double available = host_memory_bytes();
  if (model_bytes + batch_bytes <= available) return;
  throw InputError(fmt::format(
      "training would need at least {:.1f} GiB of memory, and this host has {:.1f} GiB; lower {}",
      (model_bytes + batch_bytes) / kGiB, available / kGiB,
      model_bytes > batch_bytes
          ? fmt::format("--hidden_size {} or --num_layers {}", settings.hidden_size,
                        settings.num_layers)
          : fmt::format("--batch_size {} or --num_unrollings {} (--update_cycle makes up for a "
                        "smaller batch)",
                        settings.batch_size, settings.num_unrollings)));
}

}  // namespace cairnn::cli
