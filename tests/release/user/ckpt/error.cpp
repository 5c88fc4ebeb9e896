#include <cairnn/ckpt/error.h>

#include <type_traits>

using namespace cairnn::ckpt;

static_assert(std::is_convertible_v<Error*, std::runtime_error*>);
static_assert(std::is_convertible_v<InputError*, Error*>);
static_assert(std::is_convertible_v<CheckpointNotFound*, InputError*>);
static_assert(std::is_convertible_v<TensorNotFound*, InputError*>);
static_assert(std::is_convertible_v<MismatchError*, InputError*>);
static_assert(std::is_convertible_v<LockedError*, InputError*>);
static_assert(std::is_convertible_v<DamagedError*, Error*>);
static_assert(std::is_convertible_v<IoError*, Error*>);

int use_errors(const std::string& text) {
  const Warn warn = [](const std::string&) {};
  for (const Error& error : std::initializer_list<Error>{
           Error(text), Error(""), InputError(text), CheckpointNotFound(text), TensorNotFound(text),
           MismatchError(text), LockedError(text), DamagedError(text)}) {
    warn(error.what());
  }
  return IoError(text, 5).code();
}
