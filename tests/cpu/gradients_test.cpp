#include "gemm/gradients.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <vector>

namespace cairnn::cpu {
namespace {

/// Small whole numbers, whose products and sums are exact in either precision.
std::vector<float> whole_numbers(Index count, int period) {
  std::vector<float> values(count);
  std::ranges::generate(values, [period, n = 0]() mutable { return n++ % period - period / 2; });
  return values;
}

// Beyond the cache, blocks are at their deepest. The first x is packed once for both slices of the
// outputs, and the second finds no room for that.
TEST(WeightGradients, DeepBlocksAddUpExactly) {
  constexpr Index kRows = 1152, kOutputs = 390, kInputs = 530;
  const Simd simd = best_simd();
  Team team(1);
  std::vector<float> dy = whole_numbers(kRows * kOutputs, 7);
  std::array x{whole_numbers(kRows * kInputs, 11), whole_numbers(kRows * kInputs, 13)};
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    std::array<std::vector<float>, 2> dweight;
    std::array<WeightGradient, 2> gradients;
    for (const int which : {0, 1}) {
      dweight[which].assign(kOutputs * kInputs, 5);
      gradients[which] = {.dy = {dy.data(), kOutputs},
                          .x = {x[which].data(), kInputs},
                          .dweight = Matrix{dweight[which].data(), kInputs},
                          .outputs = kOutputs,
                          .inputs = kInputs,
                          .overwrites = which == 1};
    }
    add_gradients(Gemm(simd, team, precision), gradients, kRows);
    for (const int which : {0, 1}) {
      for (Index i = 0; i < kOutputs * kInputs; i += 97) {
        float sum = which == 1 ? 0 : 5;
        for (Index row = 0; row < kRows; ++row) {
          sum += dy[row * kOutputs + i / kInputs] * x[which][row * kInputs + i % kInputs];
        }
        ASSERT_EQ(dweight[which][i], sum) << "element " << i << " of gradient " << which;
      }
    }
  }
}

}  // namespace
}  // namespace cairnn::cpu
