// ckpt::Reader, for cairnn.torch, which reads into tensors that it has made.

#include "checkpoint_reader.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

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
    // Enough to share among threads, and little enough to answer Ctrl-C soon.
    constexpr std::uint64_t kBatchBytes = 256 << 20;
    for (auto next = addresses.begin(); next != addresses.end();) {
      call.check_signals();
      std::vector<std::pair<std::string, void*>> batch;
      for (std::uint64_t bytes = 0; next != addresses.end() && bytes < kBatchBytes; ++next) {
        const ckpt::TensorInfo& tensor = reader.tensor(next->first);
        bytes += byte_size(tensor.dtype, tensor.shape);
        batch.emplace_back(next->first, reinterpret_cast<void*>(next->second));
      }
      reader.load_into(batch);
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
