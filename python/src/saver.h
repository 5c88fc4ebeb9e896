#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "cairnn/ckpt/writer.h"
#include "long_call.h"

namespace cairnn::python {

/// What a writer asks of Python: memory for its slots, copies of the tensors that are not plain
/// host memory, and an ear for warnings. It must outlive the writer.
class WriterHooks {
 public:
  /// `slots` is a cairnn.torch._saving.slots.Slots.
  explicit WriterHooks(nanobind::object slots) : slots_(std::move(slots)) {}

  ckpt::WriterOptions options();
  /// The warnings since the last call.
  std::vector<std::string> take_warnings();

 private:
  ckpt::SlotMemory allocate(std::size_t bytes) const;
  std::function<void()> download(std::span<const ckpt::Copy> copies) const;
  void warn(const std::string& message);

  nanobind::object slots_;
  std::mutex mutex_;
  std::vector<std::string> warnings_;
};

/// Owns a ckpt::Manager or a ckpt::Writer. Its thread may need the GIL, so it is made, used and
/// destroyed without it. A forked child does not have that thread, and leaves all as it is.
template <class Writer>
class Saver {
 public:
  /// `make` returns the writer, given its options and a function that runs signal handlers.
  template <class Make>
  Saver(nanobind::object slots, const Make& make)
      : hooks_(std::make_unique<WriterHooks>(std::move(slots))) {
    run_without_gil([&] { writer_ = make(hooks_->options(), [this] { call_->check_signals(); }); });
  }

  ~Saver() { close(); }

  /// Returns what `work(writer)` does.
  template <class Work>
  auto use(const Work& work) {
    if (process_ != getpid()) throw Error("only the process that opened it can use a checkpointer");
    if (!writer_) throw ckpt::InputError("the checkpointer is closed");
    // Signal handlers run in the hooks.
    if (busy_) throw Error("a save was started inside another, perhaps by a signal handler");
    busy_ = true;
    const std::unique_ptr<bool, void (*)(bool*)> until_done(&busy_, [](bool* on) { *on = false; });
    std::optional<decltype(work(*writer_))> result;
    run_without_gil([&] { result.emplace(work(*writer_)); });
    return std::move(result.value());
  }

  /// Finishes the pending saves.
  void close() noexcept {
    if (process_ != getpid()) {
      std::ignore = writer_.release();
      std::ignore = hooks_.release();
    } else if (!busy_) {
      // Other threads must find it closed as soon as they can run.
      std::unique_ptr<Writer> closing = std::move(writer_);
      const WithoutGil released;
      closing.reset();
    }
  }

  std::vector<std::string> take_warnings() {
    return process_ == getpid() ? hooks_->take_warnings() : std::vector<std::string>();
  }

 private:
  void run_without_gil(const std::function<void()>& work) {
    LongCall::run([&](LongCall& call) {
      call_ = &call;
      work();
    });
  }

  LongCall* call_ = nullptr;  ///< the one in progress, if any
  std::unique_ptr<WriterHooks> hooks_;
  std::unique_ptr<Writer> writer_;
  pid_t process_ = getpid();
  bool busy_ = false;
};

}  // namespace cairnn::python
