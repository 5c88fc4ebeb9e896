#include "support/files.h"

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace cairnn::testing {

namespace fs = std::filesystem;

TempDir::TempDir() {
  std::string pattern = fs::temp_directory_path() / "cairnn-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string read_file(const fs::path& path) {
  std::ifstream in(path, std::ios::binary);
  if (!in) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream contents;
  contents << in.rdbuf();
  return contents.str();
}

void write_file(const fs::path& path, std::string_view contents) {
  fs::create_directories(path.parent_path());
  std::ofstream out(path, std::ios::binary);
  out << contents << std::flush;
  if (!out) throw std::runtime_error("cannot write " + path.string());
}

fs::path fixture(const fs::path& name) {
  return fs::path(CAIRNN_SOURCE_DIR) / "tests/fixtures" / name;
}

std::optional<fs::path> external_data(const fs::path& name) {
  const char* chosen = std::getenv("CAIRNN_TEST_DATA");
  const fs::path root =
      chosen != nullptr ? chosen : fs::path(CAIRNN_SOURCE_DIR).parent_path() / "shared/data";
  if (!fs::exists(root / name.parent_path())) return std::nullopt;
  return root / name;
}

}  // namespace cairnn::testing
