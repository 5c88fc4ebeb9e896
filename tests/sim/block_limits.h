#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

namespace cairnn::sim {

inline constexpr int kRegistersPerBlock = 65536;
/// What a block may have unasked, on every chip.
inline constexpr std::size_t kUsualSharedBytes = 48 << 10;
/// What a kernel may ask for, on a chip of the capability in the settings.
std::size_t most_shared_bytes();

/// The error with which a GPU refuses a block that it has no room for, or else success.
cudaError_t check_room_for_block(const void* kernel, const cudaLaunchConfig_t& config);

/// A launch's dynamic shared memory, which serves its blocks in turn.
class DynamicShared {
 public:
  explicit DynamicShared(std::size_t bytes);

  /// Fills it with NaN. It is null if it has no bytes.
  float* start_block();
  /// Stops the process if the block wrote beside it.
  void end_block() const;

 private:
  std::vector<unsigned char> bytes_;
};

}  // namespace cairnn::sim
