#pragma once

#include <stdexcept>

namespace cairnn {

/// A failure while running. The message names the cause and, where there is one, the way out.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Bad usage or input: trying again unchanged cannot help.
class InputError : public Error {
 public:
  using Error::Error;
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

}  // namespace cairnn
