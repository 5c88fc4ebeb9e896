#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace cairnn::python {

/// Gives up the GIL for its lifetime, where nothing may be thrown. It is safe while Python exits.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

/// What work that runs without the GIL can still ask of Python. One thread uses it.
class LongCall {
 public:
  /// Runs `work` without the GIL, and then issues its warnings, also if it threw. They point at the
  /// caller of the Python function that called the extension.
  static void run(const std::function<void(LongCall&)>& work);

  void warn(const std::string& message) { warnings_.push_back(message); }

  /// Runs the handlers of pending signals, and throws what they raise, such as KeyboardInterrupt.
  /// It is cheap enough for every step of a loop.
  void check_signals();

 private:
  LongCall() = default;

  PyThreadState* thread_ = nullptr;
  std::vector<std::string> warnings_;
  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
};

}  // namespace cairnn::python
