#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <exception>
#include <optional>
#include <vector>

#include "cairnn/backends/backends.h"
#include "cairnn/backends/probes.h"
#include "cairnn/core/phrase.h"
#include "cairnn/cpu/device.h"
#include "core_share.h"
#include "plugin_loader.h"

namespace cairnn {
namespace {

/// The N of "cuda:N". Throws if `name` is no device's.
std::optional<int> gpu_index_in(std::string_view name) {
  if (name == "auto" || name == "cpu" || name == "cuda") return std::nullopt;
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    int index = 0;
    const auto [end, error] = std::from_chars(name.begin() + kPrefix.size(), name.end(), index);
    if (error == std::errc{} && end == name.end() && index >= 0) return index;
  }
  throw InputError(
      phrase("`device`: there is no device '{}'. Use auto, cpu, cuda or cuda:N", name));
}

/// Whether this is a run on GPUs. "auto" means so only when every replica has one.
bool agree_on_gpus(std::string_view name, Control* replicas) {
  std::string reason;
  const bool wants_gpu = name.starts_with("cuda") || (name == "auto" && count_gpus(reason) > 0);
  if (replicas == nullptr) return wants_gpu;

  const char* named = wants_gpu ? "cuda" : "cpu";
  const char* found = wants_gpu ? "auto, a GPU" : "auto, no GPU";
  const auto all = replicas->all_gather(name == "auto" ? found : named);
  const auto any = [&](const char* wish) { return std::count(all.begin(), all.end(), wish) > 0; };
  if (any("cuda") && any("cpu")) {
    throw InputError(
        phrase("`device`: some replicas ask for cpu and some for cuda. Give all the same"));
  }
  return any("cuda") || !(any("cpu") || any("auto, no GPU"));
}

std::unique_ptr<Device> open_gpu(std::optional<int> index, const DeviceOptions& options,
                                 int local_rank) {
  std::string reason;
  const int count = count_gpus(reason);
  if (count == 0) {
    throw InputError(phrase(
        "`device` cuda: {}. See `cairnn doctor`, or run on the CPU with `device` cpu", reason));
  }
  if (index && *index >= count) {
    throw InputError(
        phrase("`device` cuda:{}: the last visible GPU is cuda:{}", *index, count - 1));
  }
  // Under `srun --gpus-per-task=1` every replica sees one GPU, its own, as number 0.
  auto device = cuda_plugin().open(index.value_or(local_rank % count), options);
  require_agreement_with_cpu(*device, options.precision);
  return device;
}

/// The threads that this replica should start. All replicas call it together.
int agree_on_cores(Control& control) {
  Placement mine{.allowed = allowed_cores()};
  gethostname(mine.host.data(), mine.host.size() - 1);
  if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0) {
    std::memset(&mine.cores, 0xff, sizeof mine.cores);
  }
  std::vector<Placement> replicas;
  for (const auto& bytes : control.all_gather({reinterpret_cast<char*>(&mine), sizeof mine})) {
    std::memcpy(&replicas.emplace_back(), bytes.data(), std::min(bytes.size(), sizeof mine));
  }
  return core_share(replicas, control.rank());
}

/// If any replica failed to open its device, all throw the first one's message, so that none is
/// left waiting for the others.
template <class Open>
std::unique_ptr<Device> open_together(Control& replicas, const Open& open) {
  constexpr char kBadInput = 'i';
  constexpr char kFault = 'f';
  std::unique_ptr<Device> device;
  std::string failure;
  try {
    device = open();
  } catch (const InputError& error) {
    failure = kBadInput + std::string(error.what());
  } catch (const std::exception& error) {
    failure = kFault + std::string(error.what());
  }
  const auto failures = replicas.all_gather(failure);
  for (std::size_t rank = 0; rank < failures.size(); ++rank) {
    if (failures[rank].empty()) continue;
    const auto message = fmt::format("replica {}: {}", rank, failures[rank].substr(1));
    if (failures[rank][0] == kBadInput) throw InputError(message);
    throw DeviceError(message);
  }
  return device;
}

}  // namespace

std::unique_ptr<Device> open_device(std::string_view name, const DeviceOptions& options,
                                    Control* control) {
  const std::optional<int> index = gpu_index_in(name);
  Control* replicas = control != nullptr && control->size() > 1 ? control : nullptr;
  const bool on_gpus = agree_on_gpus(name, replicas);
  if (replicas == nullptr) {
    return on_gpus ? open_gpu(index, options, 0) : make_cpu_device(options);
  }

  DeviceOptions shared = options;
  const int share = agree_on_cores(*replicas);
  if (shared.threads == 0) shared.threads = share;
  return open_together(*replicas, [&] {
    return on_gpus ? open_gpu(index, shared, replicas->local_rank()) : make_cpu_device(shared);
  });
}

}  // namespace cairnn
