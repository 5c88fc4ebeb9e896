#include <cstring>

#include "cairnn/core/error.h"
#include "device/device_suite.h"

namespace cairnn::testing {
namespace {

TEST_P(DeviceTest, CopiesAndZeroesExactlyTheGivenBytes) {
  constexpr std::int64_t kCount = 100'003;
  Doubles values = random(kCount);
  const Tensor from = upload(values, {kCount});
  const Tensor to = blank({kCount});
  device().compute_stream().copy(to.data, from.data, from.bytes());
  device().compute_stream().zero(to.as() + 3, (kCount - 5) * sizeof(float));
  EXPECT_TRUE(all_close(download(from), values, 0));
  std::fill(values.begin() + 3, values.end() - 2, 0);
  EXPECT_TRUE(all_close(download(to), values, 0));
}

TEST_P(DeviceTest, EventsOrderASnapshotBetweenTwoWrites) {
  const Tensor values = upload(Doubles{1, 2, 3}, {3});
  const Memory host = device().allocate_host(values.bytes());
  const std::unique_ptr<Event> written = device().make_event();
  const std::unique_ptr<Event> copied = device().make_event();
  copied->synchronize();

  kernels().scale(2, values, values);
  device().compute_stream().record(*written);
  device().copy_stream().wait(*written);
  device().copy_stream().download(host.get(), values.data, values.bytes());
  device().copy_stream().record(*copied);
  device().compute_stream().wait(*copied);
  kernels().scale(10, values, values);

  EXPECT_TRUE(all_close(download(values), {20, 40, 60}, 0));
  copied->synchronize();
  std::vector<float> snapshot(3);
  std::memcpy(snapshot.data(), host.get(), values.bytes());
  EXPECT_TRUE(all_close(snapshot, {2, 4, 6}, 0));
}

TEST_P(DeviceTest, MemoryIsAligned) {
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(device().allocate(5).get()) % 64, 0U);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(device().allocate_host(5).get()) % 4096, 0U);
}

TEST_P(DeviceTest, TooMuchMemoryIsAnErrorThatLeavesTheDeviceUsable) {
  EXPECT_THROW(device().allocate(std::size_t{1} << 60), DeviceError);
  EXPECT_TRUE(all_close(download(upload(Doubles{7}, {1})), {7}, 0));
}

TEST_P(DeviceTest, CapturedWorkRunsAtEachLaunchAndNotBefore) {
  const Tensor value = upload(Doubles{1}, {1});
  const auto twice = [&] { kernels().scale(2, value, value); };
  twice();
  const std::unique_ptr<Graph> graph = device().capture(twice);
  EXPECT_EQ(graph != nullptr, device().can_capture());
  EXPECT_TRUE(all_close(download(value), {2}, 0));
  if (!graph) return;
  graph->launch();
  graph->launch();
  EXPECT_TRUE(all_close(download(value), {8}, 0));
}

}  // namespace
}  // namespace cairnn::testing
