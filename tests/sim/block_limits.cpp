// What a multiprocessor has for a block: shared memory and registers. The figures are those of the
// table of compute capabilities in NVIDIA's programming guide.

#include "sim/block_limits.h"

#include <algorithm>
#include <map>

#include "sim/machine.h"

namespace cairnn::sim {
namespace {

// ASan has guards of its own round the allocation, and sees reads too.
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kSharedGuardBytes = 0;
#else
constexpr std::size_t kSharedGuardBytes = 1024;
#endif
constexpr unsigned char kFreshSharedByte = 0xff, kSharedGuardByte = 0xfe;

/// What each kernel has asked for on each GPU. The machine's lock guards it.
std::size_t& allowed_shared_bytes(const void* kernel) {
  static auto* const allowed = new std::map<std::pair<int, const void*>, std::size_t>;
  return allowed->try_emplace({current_device(), kernel}, kUsualSharedBytes).first->second;
}

}  // namespace

std::size_t most_shared_bytes() {
  const int capability = settings().capability;
  if (capability < 80) return 64 << 10;
  if (capability == 80 || capability == 87) return 163 << 10;
  return capability >= 90 && capability < 120 ? 227 << 10 : 99 << 10;
}

cudaError_t check_room_for_block(const void* kernel, const cudaLaunchConfig_t& config) {
  // Only ptxas knows a kernel's registers, so each is taken to have the most: 255, allotted as 256.
  constexpr unsigned kMostThreads = kRegistersPerBlock / 256;
  const dim3 block = config.blockDim;
  if (block.x * block.y * block.z > kMostThreads) return cudaErrorLaunchOutOfResources;
  const LockedMachine machine;
  const std::size_t allowed = std::min(allowed_shared_bytes(kernel), most_shared_bytes());
  return config.dynamicSmemBytes > allowed ? cudaErrorInvalidValue : cudaSuccess;
}

DynamicShared::DynamicShared(std::size_t bytes)
    : bytes_(bytes == 0 ? 0 : bytes + 2 * kSharedGuardBytes, kSharedGuardByte) {}

float* DynamicShared::start_block() {
  if (bytes_.empty()) return nullptr;
  std::fill(bytes_.begin() + kSharedGuardBytes, bytes_.end() - kSharedGuardBytes, kFreshSharedByte);
  return reinterpret_cast<float*>(bytes_.data() + kSharedGuardBytes);
}

void DynamicShared::end_block() const {
  const auto is_intact = [](auto guard) {
    return std::all_of(guard, guard + kSharedGuardBytes,
                       [](unsigned char byte) { return byte == kSharedGuardByte; });
  };
  require(bytes_.empty() || (is_intact(bytes_.begin()) && is_intact(bytes_.rbegin())),
          "overrun of dynamic shared memory");
}

}  // namespace cairnn::sim

cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  using namespace cairnn::sim;
  require(attr == cudaFuncAttributeMaxDynamicSharedMemorySize, "that attribute is not simulated");
  if (value < 0 || static_cast<std::size_t>(value) > most_shared_bytes()) {
    return cudaErrorInvalidValue;
  }
  const LockedMachine machine;
  allowed_shared_bytes(func) = value;
  return cudaSuccess;
}
