#include "rnn/division.h"

#include <limits>

namespace cairnn::cpu {
namespace {

// Costs are in vector multiply-adds. Those of moving data lie between what two cores pay that share
// an L3 cache, and what two pay that do not.
constexpr double kMeetingCost = 3'000;
constexpr double kHandOverCost = 10'000;
constexpr double kCrossingCostOfFloat = 3;
/// A tile of few sequences waits for its weights, as if it had this many more.
constexpr double kWaitForCached = 2, kWaitForUncached = 12;

/// The floats that groups may take for their shares of a layer's gradients, and a group's shards
/// for their copies of a chunk's inputs.
constexpr Index kMostShared = 256 << 20, kMostCopiedInputs = 4 << 20;

double cost_of_layer(const Simd& simd, const RnnSpec& layer, const Division& division,
                     int threads) {
  const auto real = [](Index count) { return static_cast<double>(count); };
  const Index units =
      std::min(layer.hidden_size, round_up(divide_up(layer.hidden_size, division.shards), kLine));
  const double gate_units = real(describe(layer.cell).gates * round_up(units, simd.lanes));
  const double inputs = layer.one_hot ? 0 : real(layer.input_size), width = real(layer.width());
  const double steps = real(layer.steps), lanes = real(simd.lanes);
  const double streams = real(divide_up(layer.streams, division.groups)), rows = steps * streams;
  const double passes = layer.training ? 2 : 1;

  const double wait = gate_units * width <= kCachedWeights ? kWaitForCached : kWaitForUncached;
  double cost = passes * steps * (streams + wait) * gate_units * width / lanes;
  const double hoisted = rows * gate_units * (layer.training ? 3 * inputs + width : inputs) / lanes;
  const double on_team =
      hoisted / threads + passes * (kHandOverCost + rows * gate_units * kCrossingCostOfFloat);
  cost += division.tasks() > 1 ? hoisted + passes * kHandOverCost : std::min(hoisted, on_team);
  if (division.shards > 1) {
    const double stages =
        real(std::ssize(simd.cell(layer.cell).stages) + (layer.projection_size > 0 ? 1 : 0));
    const double foreign = 1 - 1.0 / division.shards;
    const double exchanged = rows * (passes * stages * width + (layer.training ? inputs : 0));
    cost += passes * steps * stages * kMeetingCost + exchanged * foreign * kCrossingCostOfFloat;
  }
  if (division.groups > 1 && layer.training) {
    // The weights cross once for each pass, and their gradients once.
    const double weights = gate_units * (real(layer.input_size) + width);
    cost += 3 * weights * (1 - 1.0 / division.groups) * kCrossingCostOfFloat;
  }
  return cost;
}

}  // namespace

Index widest_input(const RnnSpec& spec) {
  return std::max(spec.input_size, spec.layer(spec.layers - 1).input_size);
}

Index most_weights(const RnnSpec& spec) {
  return spec.gate_units() * (widest_input(spec) + spec.width());
}

Division choose_division(const Simd& simd, const RnnSpec& spec, int threads) {
  const bool needs_whole_rows = simd.cell(spec.cell).stages.back().forward_rows != nullptr;
  const Index most_shards =
      needs_whole_rows ? 1 : std::min<Index>(divide_up(spec.width(), kLine), threads);
  const Index most_groups = std::clamp<Index>(
      spec.training ? kMostShared / most_weights(spec) : threads, 1, spec.streams);
  Division best;
  double least = std::numeric_limits<double>::infinity();
  for (int shards = 1; shards <= most_shards; ++shards) {
    for (int groups = 1; groups <= std::min<Index>(threads / shards, most_groups); ++groups) {
      const Division division{groups, shards};
      const double cost = cost_of_layer(simd, spec.layer(0), division, threads) +
                          static_cast<double>(spec.layers - 1) *
                              cost_of_layer(simd, spec.layer(1), division, threads);
      if (cost < least) {
        least = cost;
        best = division;
      }
    }
  }
  return best;
}

Extent with_chunks(Extent extent, const RnnSpec& spec, const Division& division, int threads) {
  // A small layer's chunk stays in the L2 cache beside it. A large one's repays a pass over it.
  const bool is_small = spec.gate_units() * spec.width() <= kCachedWeights * division.shards;
  Index least = (is_small ? 256 : 512) * (division.tasks() == 1 ? threads : 1);
  if (division.shards > 1) {
    constexpr Index kFewestRows = 64;
    const Index inputs = spec.one_hot ? spec.layer(1).input_size : widest_input(spec);
    least = std::clamp(kMostCopiedInputs / (inputs * division.shards), kFewestRows, least);
  }
  const Index chunks = std::max<Index>(extent.rows / least, 1);
  extent.chunk_rows =
      std::min(extent.rows, round_up(divide_up(extent.rows, chunks), extent.streams));
  return extent;
}

}  // namespace cairnn::cpu
