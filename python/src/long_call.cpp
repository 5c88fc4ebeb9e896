#include "long_call.h"

#include <unistd.h>

#include <exception>

#include "cairnn/text/printable.h"

namespace nb = nanobind;

namespace cairnn::python {
namespace {

/// Once Python is exiting, it ends a daemon thread that asks for the GIL by unwinding its stack.
/// That would free Python's objects without the GIL, or abort, so the thread sleeps instead.
void take_gil(PyThreadState* thread) noexcept {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    while (true) pause();
  }
}

}  // namespace

WithoutGil::~WithoutGil() { take_gil(thread_); }

void LongCall::run(const std::function<void(LongCall&)>& work) {
  LongCall call;
  std::exception_ptr failure;
  call.thread_ = PyEval_SaveThread();
  try {
    work(call);
  } catch (...) {
    failure = std::current_exception();
  }
  take_gil(call.thread_);
  // A filter may turn a warning into an exception, which the work could have mistaken for its own.
  for (const std::string& message : call.warnings_) {
    if (PyErr_WarnEx(PyExc_UserWarning, text::printable(message).c_str(), 2) != 0) {
      throw nb::python_error();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void LongCall::check_signals() {
  // Taking the GIL from a busy thread costs 5 ms.
  constexpr std::chrono::milliseconds kInterval(100);
  if (std::chrono::steady_clock::now() - last_check_ < kInterval) return;
  take_gil(thread_);
  std::exception_ptr raised;
  if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nb::python_error());
  thread_ = PyEval_SaveThread();
  if (raised) std::rethrow_exception(raised);
  last_check_ = std::chrono::steady_clock::now();
}

}  // namespace cairnn::python
