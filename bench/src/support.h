#pragma once

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "cairnn/core/phrase.h"

namespace cairnn::bench {

/// Interpolates between neighbours. There must be a sample.
inline double quantile(std::vector<double> samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  const double place = fraction * static_cast<double>(samples.size() - 1);
  return std::lerp(samples[static_cast<std::size_t>(place)],
                   samples[static_cast<std::size_t>(std::ceil(place))], place - std::floor(place));
}

/// The type of the file system that holds an existing path, such as "ext4", or "unknown".
std::string file_system_of(const std::filesystem::path& path);

/// A new folder inside one of the user's, removed with its contents.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent) {
    std::error_code error;
    std::filesystem::create_directories(parent, error);
    std::string name = parent / "cairnn-bench-XXXXXX";
    if (!error && mkdtemp(name.data()) == nullptr) error.assign(errno, std::generic_category());
    if (error)
      throw InputError(phrase("cannot write in `dir` {}: {}", parent.string(), error.message()));
    path_ = name;
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace cairnn::bench
