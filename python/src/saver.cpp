#include "saver.h"

#include <cstdio>

#include "cairnn/text/printable.h"

namespace nb = nanobind;

namespace cairnn::python {
namespace {

/// A reference that any thread may copy or drop.
std::shared_ptr<PyObject> shared(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            // Once Python is ending, its objects are past freeing.
            if (Py_IsInitialized() == 0) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(held);
          }};
}

}  // namespace

ckpt::WriterOptions WriterHooks::options() {
  return {.allocate = std::bind_front(&WriterHooks::allocate, this),
          .download = std::bind_front(&WriterHooks::download, this),
          .warn = std::bind_front(&WriterHooks::warn, this)};
}

ckpt::SlotMemory WriterHooks::allocate(std::size_t bytes) const {
  const nb::gil_scoped_acquire gil;
  const nb::object slot = slots_.attr("allocate")(bytes);
  // A unique_ptr keeps its deleter when it is reset, and the old slot must go before a new one
  // comes.
  return {reinterpret_cast<std::byte*>(nb::cast<std::uintptr_t>(slot.attr("address"))),
          [held = shared(slot)](std::byte*) mutable { held.reset(); }};
}

std::function<void()> WriterHooks::download(std::span<const ckpt::Copy> copies) const {
  const nb::gil_scoped_acquire gil;
  nb::list places;
  for (const ckpt::Copy& copy : copies) {
    places.append(nb::make_tuple(reinterpret_cast<std::uintptr_t>(copy.source),
                                 reinterpret_cast<std::uintptr_t>(copy.slot)));
  }
  nb::object wait = slots_.attr("download")(places);
  if (wait.is_none()) return {};
  return [held = shared(std::move(wait))]() mutable {
    const nb::gil_scoped_acquire writers_gil;
    try {
      nb::handle(std::exchange(held, nullptr).get())();
    } catch (const nb::python_error& error) {
      throw Error("the copy from the GPU failed: " + std::string(nb::str(error.value()).c_str()));
    }
  };
}

void WriterHooks::warn(const std::string& message) {
  // The next call raises this failure, but that may be an hour away.
  if (message.starts_with("could not save ")) {
    std::fprintf(stderr, "cairnn: %s\n", text::printable(message).c_str());
    return;
  }
  const std::lock_guard lock(mutex_);
  warnings_.push_back(text::printable(message));
}

std::vector<std::string> WriterHooks::take_warnings() {
  const std::lock_guard lock(mutex_);
  return std::exchange(warnings_, {});
}

}  // namespace cairnn::python
