#include "cairnn/text/some_names.h"

#include <fmt/format.h>

namespace cairnn::text {

std::string some_names(std::vector<std::string> names) {
  constexpr std::size_t kShown = 8;
  if (names.size() > kShown) {
    names[kShown - 1] = fmt::format("and {} more", names.size() - kShown + 1);
    names.resize(kShown);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace cairnn::text
