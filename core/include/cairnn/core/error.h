#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace cairnn {

/// The base of all that cairnn throws, `ckpt::Error` included, so one `catch` serves a program. The
/// message names the cause and, where there is one, the way out.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  /// True for InputError and for ckpt::InputError.
  virtual bool is_bad_input() const { return false; }
};

/// Bad usage or input: trying again unchanged cannot help.
class InputError : public Error {
 public:
  using Error::Error;

  bool is_bad_input() const override { return true; }
};

/// A device is absent, out of memory or faulty.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// Another replica died, fell silent or disagrees.
class ReplicaError : public Error {
 public:
  using Error::Error;
};

/// All replicas throw these two alike, so only rank 0 need report them.
class SharedError : public Error {
 public:
  using Error::Error;
};
class SharedInputError : public InputError {
 public:
  using InputError::InputError;
};

/// Messages name an option as its struct does, in backquotes: `batch_size`. A program whose users
/// know the options in another form, such as flags, gives that form here, before any other call.
using OptionSpelling = std::string (*)(std::string_view name);
void set_option_spelling(OptionSpelling spelling);

}  // namespace cairnn
