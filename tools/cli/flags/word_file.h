#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace cairnn::cli {

/// A command line for this host's replicas. mpirun puts its own into one environment variable, of
/// at most 128 KiB, which a glob of some thousand files would pass.
class WordFile {
 public:
  /// "cairnn --words_in PATH" stands for the words in that file.
  static constexpr const char* kFlag = "--words_in";

  explicit WordFile(std::span<const char* const> words);
  /// Valid while this object lives.
  const std::string& path() const { return path_; }
  static std::vector<std::string> read(const std::string& path);

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::string path_;
};

}  // namespace cairnn::cli
