#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <future>
#include <map>

#include "cairnn/bench/bench.h"
#include "cairnn/ckpt/host_device.h"
#include "cairnn/nn/signals.h"
#include "session/session_state.h"
#include "support.h"

namespace cairnn::bench {
namespace {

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
    measure("memcpy", [&] {
      std::memcpy(slots_[1], device_.is_host() ? state_.data() : slots_[0], state_.bytes());
    });
    if (!device_.is_host()) {
      measure("device_copy", [&] {
        device_.copy_stream().download(slots_[1], state_.data(), state_.bytes());
        device_.copy_stream().synchronize();
      });
    }
    measure("raw_write", [&] { write_raw(); });
    clear_folder();

    std::optional<ckpt::Ticket> ticket;
    const auto save = [&] { ticket = writer_.save(plan_, folder_ / "checkpoint"); };
    if (device_.is_host()) {
      save();
    } else {
      // The worst case: an update follows at once, and must wait for the copy.
      measure("device_stall", [&] {
        save();
        compute.wait(*copied_);
        compute.synchronize();
      });
    }
    const ckpt::SaveResult saved = ticket->wait();
    samples["stall"].push_back(saved.stall_ms);
    samples["slot_wait"].push_back(saved.slot_wait_ms);
    samples["durable"].push_back(saved.durable_ms);

    // The order is balanced but has no period, which could fall in step with the machine's own.
    const bool plain_first = std::popcount(rounds_++) % 2 == 0;
    for (const bool plain : {plain_first, !plain_first}) {
      const auto read = [&] { plain ? read_raw(saved.path) : restore(saved.path); };
      // A virtual machine may hand idle memory back to its host, and filling that again costs more
      // than the disk does. After a rehearsal, the page cache gets the pages that it just freed.
      evict(saved.path);
      read();
      evict(saved.path);
      measure(plain ? "raw_read" : "restore", read);
      measure(plain ? "cached_read" : "cached_restore", read);
    }
    measure("one_pass_restore", [&] { restore(saved.path, /*one_pass=*/true); });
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

  /// Drops a checkpoint's files from the page cache. They are synced, so all their pages can go.
  static void evict(const ckpt::Path& checkpoint) {
    for (const std::string& name : ckpt::system_files().list(checkpoint)) {
      const int file = open((checkpoint / name).c_str(), O_RDONLY | O_CLOEXEC);
      const int code = file < 0 ? errno : posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
      if (file >= 0) close(file);
      if (code != 0) throw ckpt::IoError("cannot uncache " + (checkpoint / name).string(), code);
    }
  }

  /// One call on each of a restore's threads, into memory that is mapped, with no checksum. Like a
  /// restore, it goes to the state itself if that is in host memory.
  void read_raw(const ckpt::Path& checkpoint) const {
    const auto file = ckpt::system_files().open(checkpoint / "model.safetensors");
    const std::size_t bytes = state_.bytes();
    std::byte* const out = device_.is_host() ? state_.data() : slots_[1];
    const std::size_t count = ckpt::threads_for_reading(bytes);
    const auto read_share = [&](std::size_t share) {
      const std::size_t begin = bytes * share / count;
      file->read(file->size() - bytes + begin, {out + begin, bytes * (share + 1) / count - begin});
    };
    std::vector<std::future<void>> others;
    for (std::size_t share = 1; share < count; ++share) {
      others.push_back(std::async(std::launch::async, read_share, share));
    }
    read_share(0);
    for (auto& other : others) other.get();
  }

  void restore(const ckpt::Path& checkpoint, bool one_pass = false) const {
    ckpt::restore(
        ckpt::Reader::open(checkpoint), state_,
        {.mode = ckpt::RestoreMode::strict, .upload = uploader(device_), .one_pass = one_pass});
    device_.compute_stream().synchronize();
  }

  /// The sync keeps the cost of freeing the blocks out of the next measure.
  void clear_folder() const {
    std::error_code shows_at_the_next_write;
    for (const std::string& name : ckpt::system_files().list(folder_))
      std::filesystem::remove_all(folder_ / name, shows_at_the_next_write);
    ckpt::system_files().sync_dir(folder_);
  }

  Device& device_;
  SyntheticState& state_;
  ckpt::Path folder_;
  ckpt::Plan plan_;
  std::unique_ptr<Event> copied_;
  std::vector<std::byte*> slots_;
  std::uint64_t rounds_ = 0;
  ckpt::Writer writer_;
};

/// As it would be typed, such as "64G".
std::string size_text(std::int64_t bytes) {
  const int unit = std::min(std::countr_zero(static_cast<std::uint64_t>(bytes)) / 10, 4);
  return std::to_string(bytes >> 10 * unit) + std::array{"", "K", "M", "G", "T"}[unit];
}

void require_room(std::int64_t bytes, const Device& device, const ckpt::Path& folder) {
  constexpr double kGiB = 1 << 30;
  const std::int64_t copies = device.is_host() ? 3 : 2;
  const std::int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes > memory / copies) {
    throw InputError(phrase("`size` {}: {} copies do not fit in {:.1f} GiB of memory; use less",
                            size_text(bytes), copies, static_cast<double>(memory) / kGiB));
  }
  std::error_code unknown;
  const std::uint64_t free = std::filesystem::space(folder, unknown).available;
  if (static_cast<std::uint64_t>(bytes) > free) {
    throw InputError(phrase("`size` {}: only {:.1f} GiB are free in `dir`; use less",
                            size_text(bytes), static_cast<double>(free) / kGiB));
  }
}

}  // namespace

std::optional<SavingCosts> measure_saving(Device& device, const SavingOptions& options) {
  if (options.size < 1 || options.tensors < 1 || options.repeats < 1) {
    throw InputError(phrase("`size`, `tensors` and `repeats` must each be at least 1"));
  }
  const ScratchFolder scratch(options.dir);
  require_room(options.size, device, scratch.path());
  const std::int64_t floats = (options.size - 1) / 4 + 1;
  SavingCosts costs{.bytes = floats * 4,
                    .tensors = std::min(options.tensors, floats),
                    .file_system = file_system_of(scratch.path()),
                    .read_threads = static_cast<int>(ckpt::threads_for_reading(floats * 4))};
  SyntheticState state(device, floats, costs.tensors);
  SaveBenchmark benchmark(device, state, scratch.path());
  for (std::int64_t round = 0; round <= options.repeats; ++round) {
    benchmark.run_round();
    if (round == 0) benchmark.samples.clear();  // a warm-up
    if (SignalScope::stop_signal() != 0) return std::nullopt;
  }
  for (const auto& [name, all] : benchmark.samples) costs.milliseconds[name] = quantile(all, 0.5);
  costs.milliseconds["stall_p95"] = quantile(benchmark.samples["stall"], 0.95);
  costs.milliseconds["stall_max"] = quantile(benchmark.samples["stall"], 1);
  return costs;
}

}  // namespace cairnn::bench
