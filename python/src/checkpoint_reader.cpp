// ckpt::Reader, for cairnn.torch, which reads into tensors that it has made.

#include "checkpoint_reader.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "cairnn/ckpt/reader.h"
#include "long_call.h"

namespace nb = nanobind;

namespace cairnn::python {
namespace {

ckpt::Reader open_checkpoint(const ckpt::Path& path) {
  std::optional<ckpt::Reader> reader;
  LongCall::run([&](LongCall& call) {
    reader = ckpt::Reader::open(path, {.warn = std::bind_front(&LongCall::warn, &call)});
  });
  return reader.value();
}

nb::list list_tensors(const ckpt::Reader& reader) {
  nb::list tensors;
  for (const ckpt::TensorInfo& tensor : reader.tensors()) {
    tensors.append(nb::make_tuple(tensor.key, std::string(dtype_name(tensor.dtype)), tensor.shape));
  }
  return tensors;
}

nb::object side_file(const ckpt::Reader& reader, const std::string& name) {
  std::optional<std::string> text;
  LongCall::run([&](LongCall&) { text = reader.side_file(name); });
  if (!text) return nb::none();
  return nb::bytes(text->data(), text->size());
}

void read_into(const ckpt::Reader& reader,
               const std::vector<std::pair<std::string, std::uintptr_t>>& addresses) {
  LongCall::run([&](LongCall& call) {
    for (const auto& [key, address] : addresses) {
      call.check_signals();
      auto* to = reinterpret_cast<std::byte*>(address);
      reader.stream(
          key, [&](std::span<const std::byte> piece) { to = std::ranges::copy(piece, to).out; });
    }
  });
}

}  // namespace

void bind_checkpoint_reader(nb::module_& module) {
  nb::class_<ckpt::Reader>(module, "Reader")
      .def_static("open", open_checkpoint)
      .def_prop_ro("path", [](const ckpt::Reader& reader) { return reader.path(); })
      .def_prop_ro("step", &ckpt::Reader::step)
      .def("tensors", list_tensors)
      .def("side_file", side_file)
      .def("read_into", read_into);
}

}  // namespace cairnn::python
