#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "cairnn/core/error.h"

namespace cairnn::cli {

/// A new folder inside one of the user's, removed with its contents.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent) {
    std::error_code error;
    std::filesystem::create_directories(parent, error);
    std::string name = parent / "cairnn-bench-XXXXXX";
    if (!error && mkdtemp(name.data()) == nullptr) error.assign(errno, std::generic_category());
    if (error)
      throw InputError("cannot write in --dir " + parent.string() + ": " + error.message());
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

}  // namespace cairnn::cli
