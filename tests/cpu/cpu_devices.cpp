#include <gmock/gmock.h>
#include <hwy/targets.h>

#include "cairnn/core/error.h"
#include "cairnn/cpu/device.h"
#include "cpu/plain_pairs.h"
#include "device.h"
#include "device/device_suite.h"

// Lets the suite see a refused allocation, at which sanitizers would otherwise stop.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1"; }
extern "C" const char* __tsan_default_options() { return "allocator_may_return_null=1"; }
// NOLINTEND(bugprone-reserved-identifier)

namespace cairnn::testing {
namespace {

constexpr std::int64_t kPortableTargets = HWY_EMU128 | HWY_SCALAR;

/// A device that may use only the given Highway targets, or null if the processor has none.
std::unique_ptr<Device> open_cpu(std::int64_t targets, const DeviceOptions& options) {
  const std::int64_t usable = hwy::SupportedTargets() & targets;
  if (usable == 0) return nullptr;
  hwy::SetSupportedTargetsForTest(usable);
  std::unique_ptr<Device> device = make_cpu_device(options);
  hwy::SetSupportedTargetsForTest(0);
  return device;
}

DeviceCase cpu_case(const char* name, std::int64_t targets, int threads) {
  return {name, [=](Precision precision) { return open_cpu(targets, {threads, precision}); }};
}

std::unique_ptr<Device> open_with_pairs(Precision precision) {
  cpu::Simd simd = cpu::best_simd();
  simd.multiply_pairs = multiply_pairs_plainly;
  return cpu::make_device_with(simd, {1, precision});
}

TEST(CpuDevice, DescribesItsThreadsAndInstructionSet) {
  EXPECT_THAT(make_cpu_device({})->description(),
              ::testing::StartsWith(std::to_string(allowed_cores()) + " thread"));
  if (const auto device = open_cpu(HWY_NEON, {.threads = 3})) {
    EXPECT_EQ(device->description(), "3 threads, NEON");
  }
  if (const auto device = open_cpu(HWY_AVX2, {.threads = 3})) {
    EXPECT_EQ(device->description(), "3 threads, AVX2");
    EXPECT_EQ(open_cpu(kPortableTargets, {1, Precision::bf16})->description(),
              "1 thread, portable, emulated bf16");
  }
}

TEST(CpuDevice, MultipliesWeightsInPlaceInEveryInstructionSet) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    const cpu::Simd simd = cpu::best_simd();
    hwy::SetSupportedTargetsForTest(0);
    for (const cpu::Index rows : {1, 2, 7, 8}) {
      for (const auto& [depth, outputs] : {std::pair{3, 37}, {32, 16}, {43, 5}}) {
        // Small whole numbers, so that every order of summing is exact.
        std::vector<float> x(rows * depth), weight(outputs * depth), y(rows * outputs);
        std::ranges::generate(x, [n = 0]() mutable { return n++ % 7 - 3; });
        std::ranges::generate(weight, [n = 0]() mutable { return n++ % 11 - 5; });
        simd.multiply_dots({x.data(), depth}, rows, depth, {weight.data(), depth}, outputs,
                           {y.data(), outputs});
        const Doubles expected =
            affine({x.begin(), x.end()}, {weight.begin(), weight.end()}, Doubles(outputs));
        EXPECT_EQ(y, to_floats(expected)) << simd.name << ", " << rows << " rows";
      }
    }
  }
}

TEST(CpuDevice, RefusesTf32AndAbsurdThreadCounts) {
  EXPECT_THROW(make_cpu_device({.precision = Precision::tf32}), InputError);
  EXPECT_THROW(make_cpu_device({.threads = -1}), InputError);
  EXPECT_THROW(make_cpu_device({.threads = 1'000'000}), InputError);
}

}  // namespace

std::vector<DeviceCase> devices_under_test() {
  constexpr std::int64_t kAny = -1;
  return {{"paired_1", open_with_pairs},
          cpu_case("best_16", kAny, 16),
          cpu_case("avx2_3", HWY_AVX2, 3),
          cpu_case("portable_2", kPortableTargets, 2)};
}

}  // namespace cairnn::testing
