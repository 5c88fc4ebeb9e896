#pragma once

#include <cstdlib>
#include <map>
#include <optional>
#include <string>

namespace cairnn::testing {

using Variables = std::map<std::string, std::string>;

/// Sets environment variables for its lifetime.
class ScopedVariables {
 public:
  explicit ScopedVariables(const Variables& variables) {
    for (const auto& [name, value] : variables) {
      const char* earlier = std::getenv(name.c_str());
      earlier_[name] = earlier != nullptr ? std::optional<std::string>(earlier) : std::nullopt;
      setenv(name.c_str(), value.c_str(), 1);
    }
  }
  ~ScopedVariables() {
    for (const auto& [name, value] : earlier_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

 private:
  std::map<std::string, std::optional<std::string>> earlier_;
};

}  // namespace cairnn::testing
