// The resident kernels where they differ from the rest: wide layers, whose weights overflow the
// registers, and the widths that each chip has room for. The device suite has all their options.

#include <gmock/gmock.h>

#include "cuda/simulated.h"
#include "device/device_suite.h"
#include "rnn/time_loop.h"

namespace cairnn::testing {
namespace {

/// The width up to which every layer of the cell can train in the resident kernels.
std::int64_t widest_resident(int capability, Cell cell) {
  sim::settings() = {.capability = capability};
  const cuda::Gpu gpu(0);
  RnnSpec spec{cell, 1, 1, 1, 1, 1, false, true};
  while (cuda::can_be_resident(spec) && cuda::fits_on(gpu, spec)) ++spec.hidden_size;
  return spec.hidden_size - 1;
}

// docs/gpu.md has this table.
TEST(Resident, EachChipGetsTheWidthThatFitsIt) {
  const auto widths = [](int capability) {
    std::vector<std::int64_t> found;
    for (const Cell cell : {Cell::rnn, Cell::rnn_relu, Cell::gru, Cell::gru_reset_before,
                            Cell::lstm, Cell::layer_norm_lstm}) {
      found.push_back(widest_resident(capability, cell));
    }
    return found;
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(widths(75), ElementsAre(240, 240, 128, 128, 120, 112));
  EXPECT_THAT(widths(86), ElementsAre(256, 256, 144, 144, 128, 128));
  EXPECT_THAT(widths(80), ElementsAre(256, 256, 168, 168, 128, 128));
  EXPECT_THAT(widths(90), ElementsAre(256, 256, 170, 170, 132, 128));
}

TEST(Resident, TheWidestLayerOfAChipRunsAndAWiderOneIsNotOffered) {
  for (const int capability : {75, 90}) {
    RnnSpec spec{Cell::layer_norm_lstm, 1, 0, 1, 1, 1, false, true, {}, "resident"};
    spec.hidden_size = widest_resident(capability, spec.cell);
    const auto device = open_simulated({.capability = capability});
    EXPECT_EQ(device->kernels().make_rnn(spec)->choice().algorithm, "resident");
    ++spec.hidden_size;
    spec.algorithm = {};
    EXPECT_EQ(device->kernels().make_rnn(spec)->choice().algorithm, "stepwise");
    EXPECT_THAT(device->warnings(), ::testing::IsEmpty());
  }
}

TEST(Resident, ALayerWhoseValuesOutnumberItsIndexesIsNotOffered) {
  EXPECT_TRUE(cuda::can_be_resident({Cell::lstm, 1, 128, 1, 1024, 2047, false, true}));
  EXPECT_FALSE(cuda::can_be_resident({Cell::lstm, 1, 128, 1, 1024, 2048, false, true}));
}

}  // namespace
}  // namespace cairnn::testing
