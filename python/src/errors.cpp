#include "errors.h"

#include <cstring>
#include <system_error>

#include "cairnn/ckpt/mirror.h"

namespace nb = nanobind;

namespace cairnn::python {
namespace {

/// A message may name a file, and so need not be UTF-8.
nb::object message_of(const std::exception& error) {
  const char* text = error.what();
  return nb::steal(PyUnicode_DecodeUTF8(text, std::strlen(text), "backslashreplace"));
}

void set_error(PyObject* type, const std::exception& error) {
  PyErr_SetObject(type, message_of(error).ptr());
}

/// OSError picks its subclass, such as PermissionError, by the number.
void set_os_error(int number, const std::exception& error) {
  PyErr_SetObject(PyExc_OSError, nb::make_tuple(number, message_of(error)).ptr());
}

/// What this lets through goes to nanobind, which makes std::bad_alloc a MemoryError.
void translate(const std::exception_ptr& thrown, void* damaged_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ckpt::CheckpointNotFound& error) {
    set_os_error(ENOENT, error);
  } catch (const ckpt::LockedError& error) {
    set_os_error(EWOULDBLOCK, error);
  } catch (const ckpt::MirrorError& error) {
    set_os_error(EREMOTEIO, error);
  } catch (const ckpt::IoError& error) {
    set_os_error(error.code(), error);
  } catch (const ckpt::DamagedError& error) {
    set_error(static_cast<PyObject*>(damaged_error), error);
  } catch (const Error& error) {
    set_error(error.is_bad_input() ? PyExc_ValueError : PyExc_RuntimeError, error);
  } catch (const std::system_error& error) {
    set_os_error(error.code().value(), error);
  }
}

}  // namespace

void bind_errors(nb::module_& module) {
  // The translator keeps this reference for good.
  PyObject* damaged_error = PyErr_NewExceptionWithDoc(
      "cairnn.DamagedError", "A checkpoint's file is lost, cut, malformed or fails its checksum.",
      PyExc_RuntimeError, nullptr);
  if (damaged_error == nullptr) throw nb::python_error();
  module.attr("DamagedError") = nb::handle(damaged_error);
  nb::register_exception_translator(translate, damaged_error);
}

}  // namespace cairnn::python
