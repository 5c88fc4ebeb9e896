// ckpt::Manager and ckpt::Writer, for cairnn.torch. Tensors arrive as addresses, and Python keeps
// them alive during the call.

#include "saving.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdlib>
#include <variant>

#include "cairnn/ckpt/manager.h"
#include "saver.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace cairnn::python {
namespace {

using Run = Saver<ckpt::Manager>;
using Files = Saver<ckpt::Writer>;

/// A type, a shape, an address, and whether that is only a number for WriterHooks to download.
using Source = std::tuple<std::string, ckpt::Shape, std::uintptr_t, bool>;

ckpt::TensorRef tensor_of(const Source& source) {
  const auto& [dtype, shape, address, is_downloaded] = source;
  return {reinterpret_cast<void*>(address), ckpt::parse_dtype(dtype).value(), shape, is_downloaded};
}

/// A program that leaves it out must not take the worst checkpoint for the best.
ckpt::Better better_in(const ckpt::Path& folder) {
  const ckpt::Path recent = folder / "save_model";
  if (ckpt::system_files().kind(recent) != ckpt::FileSystem::Kind::folder) return {};
  ckpt::Better better{};
  for (const auto& checkpoint : ckpt::list_checkpoints(recent, ckpt::Listing::everything)) {
    if (checkpoint.damage.empty()) better = checkpoint.better;
  }
  return better;
}

void open_run(Run* run, nb::object slots, const ckpt::Path& folder, int keep, int best,
              const std::optional<std::string>& better, const nb::bytes& mirror,
              double mirror_timeout) {
  ckpt::MirrorOptions mirroring{{mirror.c_str(), mirror.size()}, mirror_timeout};
  new (run) Run(std::move(slots), [&](ckpt::WriterOptions options, std::function<void()> poll) {
    mirroring.poll = std::move(poll);
    const auto direction = [&] {
      if (!better) return better_in(folder);
      return better == "higher" ? ckpt::Better::higher : ckpt::Better::lower;
    };
    const ckpt::Better as_found = direction();
    auto manager = std::make_unique<ckpt::Manager>(folder, ckpt::Retention{keep, best, as_found},
                                                   std::move(options), mirroring);
    // The run may only now have come from its mirror.
    if (direction() != as_found) manager->set_retention({keep, best, direction()});
    return manager;
  });
}

void open_files(Files* files, nb::object slots) {
  new (files) Files(std::move(slots), [](ckpt::WriterOptions options, const auto& /*poll*/) {
    return std::make_unique<ckpt::Writer>(std::move(options));
  });
}

ckpt::Ticket save_checkpoint(
    Run& run, const std::vector<std::tuple<std::string, std::string, Source>>& tensors,
    const std::map<std::string, std::string>& ties,
    const std::map<std::string, nb::bytes>& side_files, std::int64_t step,
    std::optional<double> metric, bool keep_forever) {
  ckpt::SaveOptions options{
      .step = step, .metric = metric, .keep_forever = keep_forever, .must_be_latest = true};
  for (const auto& [name, text] : side_files)
    options.side_files[name] = {text.c_str(), text.size()};
  return run.use([&](ckpt::Manager& manager) {
    // Hugging Face's loaders insist on the format.
    ckpt::KeyedState state{.ties = ties, .metadata = {{"format", "pt"}}};
    for (const auto& [key, file, source] : tensors) {
      state.tensors.push_back({key, tensor_of(source), file});
    }
    return manager.save(ckpt::Plan::of(state), std::move(options));
  });
}

std::optional<ckpt::Reader> open_saved(Run& run, bool best, bool strict) {
  const auto mode = strict ? ckpt::RestoreMode::strict : ckpt::RestoreMode::backup;
  return run.use([&](ckpt::Manager& manager) {
    return best ? manager.open_best() : manager.open_latest(mode);
  });
}

void rewind_run(Run& run, std::int64_t step) {
  run.use([&](ckpt::Manager& manager) {
    manager.rewind(step);
    return std::monostate();
  });
}

void wait_for_mirror(Run& run) {
  run.use([](ckpt::Manager& manager) {
    manager.wait_for_mirror();
    return std::monostate();
  });
}

ckpt::Ticket save_zip(Files& files, const std::vector<std::pair<std::string, Source>>& sources,
                      const ckpt::Path& path) {
  return files.use([&](ckpt::Writer& writer) {
    std::vector<ckpt::ZipEntry> entries;
    entries.reserve(sources.size());
    for (const auto& [name, source] : sources) entries.push_back({name, tensor_of(source)});
    return writer.save_zip(entries, path);
  });
}

}  // namespace

void bind_saving(nb::module_& module) {
  nb::class_<ckpt::Ticket>(module, "Ticket")
      .def("done", &ckpt::Ticket::done)
      .def("wait",
           [](const ckpt::Ticket& ticket) { LongCall::run([&](LongCall&) { ticket.wait(); }); });

  nb::class_<Run>(module, "Manager")
      .def("__init__", open_run, "slots"_a, "folder"_a, "keep"_a, "best"_a, "better"_a.none(),
           "mirror"_a, "mirror_timeout"_a)
      .def("save", save_checkpoint, "tensors"_a, "ties"_a, "side_files"_a, "step"_a,
           "metric"_a.none(), "keep_forever"_a)
      .def("open", open_saved)
      .def("rewind", rewind_run)
      .def("wait_for_mirror", wait_for_mirror)
      .def("is_unclaimed",
           [](Run& run) { return run.use(std::mem_fn(&ckpt::Manager::is_unclaimed)); })
      .def("take_warnings", &Run::take_warnings)
      .def("close", &Run::close);

  nb::class_<Files>(module, "Writer")
      .def("__init__", open_files)
      .def("save_zip", save_zip)
      .def("remove", [](Files& files, const ckpt::Path& path) {
        return files.use([&](ckpt::Writer& writer) { return writer.remove(path); });
      });

  // Python gives an exit handler no way to set the status. This runs once all of them have.
  module.def("fail_at_exit", [] { Py_AtExit([] { std::exit(1); }); });
}

}  // namespace cairnn::python
