#include "runtime/backoff.h"

#include <gtest/gtest.h>

namespace cairnn::cuda {
namespace {

using namespace std::chrono_literals;

/// The polls of a wait that lasts so long, apart from any spinning, and the time that it ends.
std::pair<int, Seconds> naps_during(Seconds length, Urgency urgency) {
  int naps = 0;
  Seconds waited{};
  while (waited < length) {
    const Seconds nap = nap_after(waited, urgency);
    naps += nap > 0s ? 1 : 0;
    waited += nap > 0s ? nap : 1us;
  }
  return {naps, waited};
}

TEST(Backoff, AShortWaitThatHoldsTheGpuUpNeverSleeps) {
  EXPECT_EQ(naps_during(900us, Urgency::high).first, 0);
}

TEST(Backoff, NoWaitKeepsACoreBusy) {
  EXPECT_GT(nap_after(0s, Urgency::none), 0s);
  EXPECT_GT(nap_after(1ms, Urgency::high), 0s);
  for (const Urgency urgency : {Urgency::none, Urgency::high})
    EXPECT_LT(naps_during(10s, urgency).first, 2100);
}

TEST(Backoff, AWaitEndsSoonAfterItsWork) {
  for (const Seconds length : {Seconds(2ms), Seconds(30ms), Seconds(5s)}) {
    EXPECT_LE(naps_during(length, Urgency::high).second,
              length + std::min<Seconds>(length / 8, 5ms));
  }
}

}  // namespace
}  // namespace cairnn::cuda
