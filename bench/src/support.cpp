#include "support.h"

#include <mntent.h>

#include <array>

namespace cairnn::bench {

std::string file_system_of(const std::filesystem::path& path) {
  std::string type = "unknown";
  std::error_code unknown;
  const std::filesystem::path place = std::filesystem::canonical(path, unknown);
  FILE* mounts = setmntent("/proc/self/mounts", "re");
  if (mounts == nullptr) return type;
  mntent mount{};
  std::array<char, 1 << 14> line{};
  std::size_t longest = 0;
  while (getmntent_r(mounts, &mount, line.data(), line.size()) != nullptr) {
    const std::filesystem::path point = mount.mnt_dir;
    // Of two mounts at one point, the later hides the earlier.
    if (point.native().size() >= longest &&
        std::ranges::mismatch(point, place).in1 == point.end()) {
      longest = point.native().size();
      type = mount.mnt_type;
    }
  }
  endmntent(mounts);
  return type;
}

}  // namespace cairnn::bench
