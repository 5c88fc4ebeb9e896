#include <cairnn/core/error.h>

#include <type_traits>

using namespace cairnn;

static_assert(std::is_convertible_v<Error*, std::runtime_error*>);
static_assert(std::is_convertible_v<InputError*, Error*>);
static_assert(std::is_convertible_v<DeviceError*, Error*>);
static_assert(std::is_convertible_v<ReplicaError*, Error*>);

void use_errors(const std::string& text) {
  const Error errors[] = {Error(text), Error(""), InputError(text), DeviceError(text),
                          ReplicaError(text)};
}
