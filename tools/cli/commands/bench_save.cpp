#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>

#include "cairnn/backends/backends.h"
#include "cairnn/ckpt/restore.h"
#include "cairnn/ckpt/writer.h"
#include "cairnn/core/error.h"
#include "cli/command.h"
#include "cli/commands/ckpt_common.h"
#include "cli/flags/device_flags.h"
#include "cli/quantile.h"
#include "cli/scratch_folder.h"

namespace cairnn::cli {
namespace {

volatile std::sig_atomic_t bench_save_signal = 0;

/// Random bytes on a device, which no disk can compress, as tensors of nearly equal size.
class SyntheticState final : public ckpt::Trackable {
 public:
  SyntheticState(Device& device, std::int64_t floats, std::int64_t tensors)
      : memory_(device.allocate(floats * sizeof(float))),
        floats_(floats),
        tensors_(tensors),
        on_device_(!device.is_host()) {
    std::vector<std::uint64_t> block(1 << 17);
    std::uint64_t state = 1;
    for (std::size_t at = 0; at < bytes(); at += block.size() * sizeof state) {
      for (std::uint64_t& word : block)
        word = state = state * 6364136223846793005U + 1442695040888963407U;
      device.compute_stream().upload(&memory_[at], block.data(),
                                     std::min(bytes() - at, block.size() * sizeof state));
    }
    device.compute_stream().synchronize();
  }

  std::byte* data() const { return memory_.get(); }
  std::size_t bytes() const { return floats_ * sizeof(float); }

  void visit(ckpt::Visitor& visitor) override {
    auto* next = reinterpret_cast<float*>(data());
    for (std::int64_t i = 0; i < tensors_; ++i) {
      const std::int64_t count = floats_ / tensors_ + (i < floats_ % tensors_ ? 1 : 0);
      visitor.tensor(fmt::format("tensor_{:07}", i), {next, ckpt::DType::f32, {count}, on_device_});
      next += count;
    }
  }

 private:
  Memory memory_;
  std::int64_t floats_;
  std::int64_t tensors_;
  bool on_device_;
};

class SaveBenchmark {
 public:
  SaveBenchmark(Device& device, SyntheticState& state, ckpt::Path folder)
      : device_(device),
        state_(state),
        folder_(std::move(folder)),
        plan_(state),
        copied_(device.make_event()),
        writer_(writer_options()) {
    writer_.reserve(plan_);
  }

  /// Takes each measure once, the limits beside the save so that both meet the same conditions.
  void run_round() {
    Stream& compute = device_.compute_stream();
    measure("memcpy_ms", [&] {
      std::memcpy(slots_[1], device_.is_host() ? state_.data() : slots_[0], state_.bytes());
    });
    if (!device_.is_host()) {
      measure("device_copy_ms", [&] {
        device_.copy_stream().download(slots_[1], state_.data(), state_.bytes());
        device_.copy_stream().synchronize();
      });
    }
    measure("raw_write_ms", [&] { write_raw(); });
    clear_folder();

    std::optional<ckpt::Ticket> ticket;
    const auto save = [&] { ticket = writer_.save(plan_, folder_ / "checkpoint"); };
    if (device_.is_host()) {
      save();
    } else {
      // The worst case: an update follows at once, and must wait for the copy.
      measure("device_stall_ms", [&] {
        save();
        compute.wait(*copied_);
        compute.synchronize();
      });
    }
    const ckpt::SaveResult saved = ticket->wait();
    samples["stall_ms"].push_back(saved.stall_ms);
    samples["slot_wait_ms"].push_back(saved.slot_wait_ms);
    samples["durable_ms"].push_back(saved.durable_ms);

    measure("restore_ms", [&] {
      const auto upload = [&](void* to, const void* from, std::size_t bytes) {
        compute.upload(to, from, bytes);
      };
      ckpt::restore(ckpt::Reader::open(saved.path), state_,
                    {.mode = ckpt::RestoreMode::strict, .upload = upload});
      compute.synchronize();
    });
    clear_folder();
  }

  std::map<std::string, std::vector<double>> samples;

 private:
  ckpt::WriterOptions writer_options() {
    const auto allocate = [this](std::size_t bytes) {
      Memory slot = device_.allocate_host(bytes);
      std::memset(slot.get(), 0, bytes);
      slots_.push_back(slot.get());
      return slot;
    };
    const auto download = [this](std::span<const ckpt::Copy> copies) -> std::function<void()> {
      Stream& stream = device_.copy_stream();
      for (const ckpt::Copy& copy : copies) stream.download(copy.slot, copy.source, copy.bytes);
      stream.record(*copied_);
      return [this] { copied_->synchronize(); };
    };
    // The ticket reports a failure.
    return {allocate, download, [](const std::string&) {}};
  }

  void measure(const char* name, const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    samples[name].push_back(time.count());
  }

  /// One file with one sync, and no checksum.
  void write_raw() const {
    const std::size_t pages = (state_.bytes() + ckpt::kPageBytes - 1) / ckpt::kPageBytes;
    const auto write = [&](const char* name, bool direct) {
      const auto file = ckpt::system_files().create(folder_ / name, direct);
      file->append({slots_[1], pages * ckpt::kPageBytes});
      file->sync();
    };
    try {
      write("direct", true);
    } catch (const ckpt::IoError& error) {
      if (error.code() != EINVAL && error.code() != ENOTSUP && error.code() != EFAULT) throw;
      write("buffered", false);
    }
  }

  /// The sync keeps the cost of freeing the blocks out of the next measure.
  void clear_folder() const {
    for (const std::string& name : ckpt::system_files().list(folder_))
      std::filesystem::remove_all(folder_ / name);
    ckpt::system_files().sync_dir(folder_);
  }

  Device& device_;
  SyntheticState& state_;
  ckpt::Path folder_;
  ckpt::Plan plan_;
  std::unique_ptr<Event> copied_;
  std::vector<std::byte*> slots_;
  ckpt::Writer writer_;
};

void check_room_for_bench(const Arguments& arguments, std::int64_t bytes, const Device& device,
                          const ckpt::Path& folder) {
  const std::int64_t copies = device.is_host() ? 3 : 2;
  const std::int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes > memory / copies) {
    throw InputError(
        fmt::format("--size {}: {} copies do not fit in {} of memory; use a smaller size",
                    arguments.text("size"), copies, bytes_for_people(memory)));
  }
  const std::uint64_t free = std::filesystem::space(folder).available;
  if (static_cast<std::uint64_t>(bytes) > free) {
    throw InputError(fmt::format("--size {}: only {} are free in --dir; use a smaller size",
                                 arguments.text("size"), bytes_for_people(free)));
  }
}

void print_save_costs(const nlohmann::ordered_json& result) {
  const auto ms = [&](const char* name) { return result[name].get<double>(); };
  print_line(fmt::format("{} in {} tensors on {}; medians of {}, in ms",
                         bytes_for_people(result["bytes"]), result["tensors"].get<std::int64_t>(),
                         result["device"].get<std::string>(),
                         result["repeats"].get<std::int64_t>()));
  print_line(fmt::format(
      "stall          {:10.2f}  memcpy {:.2f}; p95 {:.2f}, maximum {:.2f}; slot wait {:.2f}",
      ms("stall_ms"), ms("memcpy_ms"), ms("stall_p95_ms"), ms("stall_max_ms"), ms("slot_wait_ms")));
  if (result.contains("device_stall_ms")) {
    print_line(fmt::format("device stall   {:10.2f}  plain copy {:.2f}", ms("device_stall_ms"),
                           ms("device_copy_ms")));
  }
  print_line(fmt::format("until durable  {:10.2f}  raw write {:.2f}", ms("durable_ms"),
                         ms("raw_write_ms")));
  print_line(fmt::format("restore        {:10.2f}", ms("restore_ms")));
}

int run_bench_save(const Arguments& arguments) {
  const std::int64_t floats = (arguments.size("size") - 1) / 4 + 1;
  const std::int64_t tensors = std::min(arguments.integer("tensors", 1, 500'000), floats);
  const std::int64_t repeats = arguments.integer("repeats", 1);
  const DeviceChoice choice = device_choice(arguments);
  // A stop waits for the round to end, so that the scratch folder is removed.
  for (const int number : {SIGINT, SIGTERM})
    std::signal(number, [](int got) { bench_save_signal = got; });

  const auto control = join_replicas();
  const auto device = open_chosen_device(choice, control.get());
  // As in training, rank 0 alone holds slots and writes.
  if (control->rank() > 0) return kExitDone;
  const ScratchFolder scratch(arguments.required("dir"));
  check_room_for_bench(arguments, arguments.size("size"), *device, scratch.path());
  SyntheticState state(*device, floats, tensors);
  SaveBenchmark benchmark(*device, state, scratch.path());
  for (std::int64_t round = 0; round <= repeats; ++round) {
    benchmark.run_round();
    if (round == 0) benchmark.samples.clear();  // a warm-up
    if (bench_save_signal != 0) return kExitSignalBase + bench_save_signal;
  }

  nlohmann::ordered_json result{{"bytes", state.bytes()},
                                {"tensors", tensors},
                                {"repeats", repeats},
                                {"device", device->name()},
                                {"replicas", control->size()}};
  for (const auto& [name, samples] : benchmark.samples) result[name] = quantile(samples, 0.5);
  result["stall_p95_ms"] = quantile(benchmark.samples["stall_ms"], 0.95);
  result["stall_max_ms"] = quantile(benchmark.samples["stall_ms"], 1);
  arguments.on("json") ? print_json(result) : print_save_costs(result);
  return kExitDone;
}

}  // namespace

Command bench_save_command() {
  return {
      .name = "bench save",
      .summary = "measure what a checkpoint costs on your disk",
      .details =
          "The stall is the time that training would wait, and its limit is a memcpy. The time "
          "until durable includes checksums and syncs, and its limit is a raw write. It works in "
          "a temporary folder inside --dir, and needs memory for three times --size.",
      .flags = with_device_flags({{"size", "BYTES", "of the state, such as 256M", "1G"},
                                  {"dir", "DIR", "a folder on the disk to measure", "."},
                                  {"tensors", "N", "how many tensors the state is cut into", "64"},
                                  {"repeats", "N", "rounds to measure, after one to warm up", "5"},
                                  json_flag()}),
      .examples = {"cairnn bench save --size 1G --dir /scratch"},
      .run = run_bench_save};
}

}  // namespace cairnn::cli
