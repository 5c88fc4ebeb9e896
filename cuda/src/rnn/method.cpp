#include "rnn/method.h"

#include <algorithm>
#include <array>

#include "cairnn/core/precision.h"

namespace cairnn::cuda {
namespace {

constexpr std::array<std::string_view, 4> kAlgorithmNames = {"standard", "persistent",
                                                             "persistent_small", "wavefront"};

// Past these widths the recurrent weights outgrow a multiprocessor, and then the whole chip.
std::int64_t most_small_units(const RnnSpec& spec) {
  return (spec.training ? 128 : 192) * (describe(spec.cell).gates == 1 ? 2 : 1);
}
constexpr std::int64_t kMostPersistentUnits = 1024;

// With n chunks, three layers take (n + 2) / n of one layer's time, but every chunk adds calls.
constexpr std::int64_t kMostChunks = 8;

}  // namespace

std::string_view name_of(RnnAlgorithm algorithm) {
  return kAlgorithmNames.at(static_cast<std::size_t>(algorithm));
}

std::optional<RnnAlgorithm> algorithm_named(std::string_view name) {
  const auto found = std::ranges::find(kAlgorithmNames, name);
  if (found == kAlgorithmNames.end()) return std::nullopt;
  return static_cast<RnnAlgorithm>(found - kAlgorithmNames.begin());
}

std::string RnnMethod::name(Precision run_precision) const {
  std::string text(name_of(algorithm));
  if (precision != run_precision) text.append(":").append(cairnn::name_of(precision));
  if (chunks > 1) text.append(":").append(std::to_string(chunks));
  return text;
}

std::vector<RnnMethod> candidate_methods(const RnnSpec& spec, Precision run_precision) {
  std::vector<RnnMethod> methods = {{RnnAlgorithm::standard, run_precision}};
  // cuDNN has no persistent kernel in bf16. Asked for one, it runs the standard algorithm unsaid.
  const Precision persistent = run_precision == Precision::bf16 ? Precision::tf32 : run_precision;
  if (spec.hidden_size <= most_small_units(spec)) {
    methods.push_back({RnnAlgorithm::persistent_small, persistent});
  }
  if (spec.hidden_size <= kMostPersistentUnits) {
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

}  // namespace cairnn::cuda
