#pragma once

#include <functional>
#include <string>

#include "cairnn/core/error.h"

namespace cairnn::ckpt {

/// The base of all that this library throws. The message names the file and the cause.
class Error : public cairnn::Error {
 public:
  using cairnn::Error::Error;
};

/// Bad usage or input: trying again unchanged cannot help.
class InputError : public Error {
 public:
  using Error::Error;

  bool is_bad_input() const override { return true; }
};

class CheckpointNotFound : public InputError {
 public:
  using InputError::InputError;
};

class TensorNotFound : public InputError {
 public:
  using InputError::InputError;
};

/// A whole checkpoint that does not fit the objects it is meant for.
class MismatchError : public InputError {
 public:
  using InputError::InputError;
};

/// Another writer holds the run folder.
class LockedError : public InputError {
 public:
  using InputError::InputError;
};

/// Proven damage: a file is lost, cut, malformed or fails its checksum.
class DamagedError : public Error {
 public:
  using Error::Error;
};

/// The system refused an operation, which says nothing about the data.
class IoError : public Error {
 public:
  /// The message is `what`, a colon, and the text of the errno value `code`.
  IoError(const std::string& what, int code);
  int code() const { return code_; }

 private:
  int code_;
};

/// Receives one warning, with no prefix or line end. An empty function prints to stderr.
using Warn = std::function<void(const std::string&)>;

}  // namespace cairnn::ckpt
