// libFuzzer's entry point. CAIRNN_FUZZ_TARGET names the parser; tools/fuzz.sh sets it.

#include <cstdint>
#include <cstdlib>

#include "targets.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const name = std::getenv("CAIRNN_FUZZ_TARGET");
  static const auto target = cairnn::testing::fuzz_targets().at(name != nullptr ? name : "");
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
