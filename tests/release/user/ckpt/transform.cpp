#include <cairnn/ckpt/transform.h>

using namespace cairnn::ckpt;

std::vector<std::string> use_transform(const Reader& reader, const Path& path) {
  std::vector<Difference> differences = diff(reader, reader);
  differences.push_back({.key = "a", .mismatch = "", .elements = 1, .largest = 0.5});
  average({path, path}, path);
  return convert(reader, path);
}
