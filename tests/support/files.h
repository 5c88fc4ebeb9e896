#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace cairnn::testing {

/// A fresh folder that is removed with its contents.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);

/// Makes the parent folders too.
void write_file(const std::filesystem::path& path, std::string_view contents);

/// A file under tests/fixtures.
std::filesystem::path fixture(const std::filesystem::path& name);

/// A file of third-party data, which is kept outside the repository: under $CAIRNN_TEST_DATA, or
/// in shared/data beside the checkout. A test skips when it is absent.
std::optional<std::filesystem::path> external_data(const std::filesystem::path& name);

}  // namespace cairnn::testing
