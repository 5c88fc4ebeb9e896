// The simulator's own rules, each broken on purpose. planted_faults.cmake breaks the others.

#include <gtest/gtest.h>

#include "cairnn/core/dropout_mask.h"
#include "cairnn/cuda/launch.cuh"
#include "cuda/simulated.h"

namespace cairnn::testing {
namespace {

constexpr unsigned kThreads = 64;

__global__ void half_wait_kernel() {
  if (threadIdx.x < kThreads / 2) __syncthreads();
}

__global__ void last_writer_kernel(float* last) { *last = blockIdx.x * kThreads + threadIdx.x; }

__global__ void shared_kernel(int index, float* seen) {
  *seen = dynamic_shared_memory()[0];
  dynamic_shared_memory()[index] = 1;
}

cudaError_t launch_shared(Device& device, std::size_t bytes, int index, const Array& seen) {
  cudaLaunchConfig_t config{.gridDim = 2, .blockDim = 1, .dynamicSmemBytes = bytes};
  config.stream = static_cast<cudaStream_t>(device.compute_stream().native());
  return cudaLaunchKernelEx(&config, shared_kernel, index, seen.tensor().as());
}

float read_first(Device& device, const void* on_device) {
  float value = 0;
  device.compute_stream().download(&value, on_device, sizeof(value));
  device.compute_stream().synchronize();
  return value;
}

TEST(Simulator, FreshMemoryIsNaN) {
  const auto device = open_simulated();
  EXPECT_TRUE(std::isnan(read_first(*device, device->allocate(4).get())));
}

TEST(Simulator, ThreadsRunInEitherOrder) {
  for (const bool reverse : {false, true}) {
    const auto device = open_simulated({.reverse = reverse});
    const Array last(*device, {1});
    cuda::launch(last_writer_kernel, 2, kThreads, device->compute_stream().native(),
                 last.tensor().as());
    EXPECT_EQ(read_first(*device, last.tensor().data), reverse ? 0 : 2 * kThreads - 1);
  }
}

TEST(Simulator, AStreamRunsOnlyWhatAWaitNeedsUnlessItIsTheEagerOne) {
  for (const std::string schedule : {"lazy", "compute", "copy"}) {
    const auto device = open_simulated({.schedule = schedule});
    const Memory fresh = device->allocate(4);
    device->copy_stream().zero(fresh.get(), 4);
    EXPECT_EQ(read_first(*device, fresh.get()) == 0, schedule == "copy");
  }
}

TEST(Simulator, AStreamThatJoinsACaptureMustBeFollowedBeforeItEnds) {
  const auto device = open_simulated();
  const Array value(*device, {1});
  auto* origin = static_cast<cudaStream_t>(device->compute_stream().native());
  auto* other = static_cast<cudaStream_t>(device->copy_stream().native());
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  const auto follow = [&](cudaStream_t later, cudaStream_t earlier) {
    cudaEventRecord(event, earlier);
    EXPECT_EQ(cudaStreamWaitEvent(later, event, 0), cudaSuccess);
  };
  for (const bool followed : {false, true}) {
    const auto graph = device->capture([&] {
      follow(other, origin);
      device->copy_stream().zero(value.tensor().data, 4);
      if (followed) follow(origin, other);
    });
    EXPECT_EQ(graph != nullptr, followed);
  }
  cudaEventDestroy(event);
}

TEST(Simulator, DynamicSharedMemoryIsNaNInEachBlock) {
  const auto device = open_simulated();
  const Array seen(*device, {1});
  ASSERT_EQ(launch_shared(*device, 4, 0, seen), cudaSuccess);
  EXPECT_TRUE(std::isnan(read_first(*device, seen.tensor().data)));
}

TEST(Simulator, SharedMemoryPast48KibMustBeAskedForAndEndsAtTheChipsLimit) {
  for (const auto& [capability, kibibytes] : {std::pair(75, 64), {80, 163}, {89, 99}, {90, 227}}) {
    const auto device = open_simulated({.capability = capability});
    const Array seen(*device, {1});
    const auto ask = [](int bytes) {
      return cudaFuncSetAttribute(reinterpret_cast<const void*>(shared_kernel),
                                  cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    };
    const int most = kibibytes << 10;
    EXPECT_EQ(launch_shared(*device, 48 << 10, 0, seen), cudaSuccess);
    EXPECT_EQ(launch_shared(*device, (48 << 10) + 1, 0, seen), cudaErrorInvalidValue);
    EXPECT_EQ(ask(most + 1), cudaErrorInvalidValue);
    EXPECT_EQ(ask(most), cudaSuccess);
    EXPECT_EQ(launch_shared(*device, most, most / 4 - 1, seen), cudaSuccess);
    EXPECT_EQ(launch_shared(*device, most + 1, 0, seen), cudaErrorInvalidValue);
    ask(48 << 10);
  }
}

TEST(Simulator, ABlockThatMightLackRegistersIsRefused) {
  const auto device = open_simulated();
  const Array last(*device, {1});
  void* stream = device->compute_stream().native();
  cuda::launch(last_writer_kernel, 1, 256, stream, last.tensor().as());
  EXPECT_THROW(cuda::launch(last_writer_kernel, 1, 257, stream, last.tensor().as()), DeviceError);
}

TEST(SimulatorDeathTest, AWritePastDynamicSharedMemoryIsStopped) {
  const auto device = open_simulated({.schedule = "eager"});
  const Array seen(*device, {1});
  EXPECT_DEATH(launch_shared(*device, 16, 4, seen), "overrun of dynamic|heap-buffer-overflow");
}

TEST(SimulatorDeathTest, ABarrierThatOnlySomeThreadsReachIsStopped) {
  const auto device = open_simulated({.schedule = "eager"});
  EXPECT_DEATH(cuda::launch(half_wait_kernel, 1, kThreads, device->compute_stream().native()),
               "only part of a block");
}

TEST(SimulatorDeathTest, HostMemoryGivenToAKernelIsStoppedEvenInsideAStruct) {
  const auto device = open_simulated();
  const Array x(*device, {1, 1, 1});
  const std::uint32_t on_host = 0;
  EXPECT_DEATH(device->kernels().dropout({.batch_count = &on_host}, x.tensor(), x.tensor()),
               "a pointer to host memory");
}

TEST(SimulatorDeathTest, ALaunchOnTheDefaultStreamIsStopped) {
  EXPECT_DEATH(cuda::launch(half_wait_kernel, 1, 1, nullptr), "default stream");
}

}  // namespace
}  // namespace cairnn::testing
