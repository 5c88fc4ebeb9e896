// Saving in the background. The caller's thread copies the program's state into one of two buffers
// (the public headers' "slots"), and one writer thread does the jobs in the order given.
//
// Invariant: a busy buffer is the writer thread's alone, and a free one the caller's. Each save
// frees its buffer and settles its ticket exactly once, whatever it throws.

#include "write/save_queue.h"

#include <fmt/core.h>
#include <pthread.h>

#include <chrono>
#include <csignal>

#include "base/names.h"
#include "base/text.h"
#include "write/host_memory.h"

namespace cairnn::ckpt {
namespace {

using Moment = std::chrono::steady_clock::time_point;

thread_local bool is_writer_thread = false;

double ms_since(Moment start) {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

std::vector<Copy> copies_into(std::byte* buffer, const std::vector<SlotLayout::Origin>& origins) {
  std::vector<Copy> copies;
  copies.reserve(origins.size());
  for (const auto& origin : origins) {
    copies.push_back({origin.source, buffer + origin.buffer_offset, origin.bytes});
  }
  return copies;
}

/// The program's signals are for its own threads, and a file size limit or a warning to a closed
/// pipe becomes a plain error.
void block_signals_in_this_thread() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number :
       {SIGINT, SIGTERM, SIGHUP, SIGXCPU, SIGUSR1, SIGUSR2, SIGALRM, SIGXFSZ, SIGPIPE}) {
    sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

WriterOptions with_contained_warnings(WriterOptions options) {
  options.warn = [warn = std::move(options.warn)](const std::string& message) {
    try {
      emit(warn, message);
    } catch (...) {
      if (!is_writer_thread) throw;
      emit({}, message);
    }
  };
  return options;
}

struct SaveQueue::Job {
  Moment start = std::chrono::steady_clock::now();
  Buffer* buffer = nullptr;
  Snapshot snapshot;
  std::function<void()> wait_for_copies;
  Steps steps;
  SaveResult result;
  std::promise<SaveResult> promise;
};

template <typename Change>
void SaveQueue::announce(const Change& change) {
  {
    const std::lock_guard lock(mutex_);
    change();
  }
  changed_.notify_all();
}

SaveQueue::SaveQueue(WriterOptions options)
    : options_(std::move(options)), thread_([this] { run(); }) {}

SaveQueue::~SaveQueue() {
  announce([&] { stopping_ = true; });
  thread_.join();
}

void SaveQueue::reserve(const Plan& plan) {
  drain();
  for (Buffer& buffer : buffers_) fit(buffer, plan.slot_bytes());
}

Ticket SaveQueue::save(std::shared_ptr<const SlotLayout> layout, const Path& target,
                       std::int64_t step, std::map<std::string, std::string> side_files,
                       Steps steps) {
  if (step < 0) throw InputError(fmt::format("a checkpoint's step cannot be negative ({})", step));
  for (const auto& [name, text] : side_files) {
    if (!is_plain_file_name(name) || name.ends_with(kTensorSuffix)) {
      throw InputError(fmt::format("{} cannot name a side file; use one like \"notes.json\"",
                                   json_quoted(name)));
    }
  }
  if (!layout->on_device.empty() && layout->checksum_threads == 0 && !options_.download) {
    throw InputError("the plan has tensors on a device, so the writer needs a download function");
  }
  const auto job = std::make_shared<Job>();
  job->buffer = &wait_for_buffer();
  job->result = {.path = target, .step = step, .slot_wait_ms = ms_since(job->start)};
  fit(*job->buffer, layout->buffer_bytes);
  job->snapshot = {std::move(layout), job->buffer->memory.get(), {}, std::move(side_files)};
  job->steps = std::move(steps);
  fill(*job);
  job->result.stall_ms = ms_since(job->start);
  Ticket ticket(job->promise.get_future(), job->result.stall_ms, job->result.slot_wait_ms);
  // Only this thread takes buffers, so one whose snapshot failed is simply still free.
  announce([&] {
    jobs_.emplace_back([this, job] { write(*job); });
    job->buffer->busy = true;
  });
  return ticket;
}

SaveQueue::Buffer& SaveQueue::wait_for_buffer() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !buffers_[0].busy || !buffers_[1].busy; });
  return buffers_[buffers_[0].busy ? 1 : 0];
}

void SaveQueue::fit(Buffer& buffer, std::size_t bytes) const {
  if (buffer.bytes >= bytes) return;
  // State that grows a little at each save, such as a history, must not cost a new buffer each
  // time.
  bytes = std::max(bytes, whole_pages(buffer.bytes + buffer.bytes / 64));
  buffer.bytes = 0;
  buffer.memory.reset();
  buffer.memory = options_.allocate ? options_.allocate(bytes) : allocate_pages(bytes);
  if (!buffer.memory) throw Error(fmt::format("cannot allocate {} bytes for a snapshot", bytes));
  buffer.bytes = bytes;
}

void SaveQueue::fill(Job& job) const {
  Snapshot& snapshot = job.snapshot;
  const SlotLayout& layout = *snapshot.layout;
  for (const auto& [key, scalar] : layout.scalars) {
    snapshot.scalars.emplace(key,
                             std::visit([](const auto* value) { return Scalar(*value); }, scalar));
  }
  copy_on_host(copies_into(snapshot.buffer, layout.on_host));
  if (layout.on_device.empty()) return;
  const std::vector<Copy> copies = copies_into(snapshot.buffer, layout.on_device);
  if (layout.checksum_threads == 0) {
    job.wait_for_copies = options_.download(copies);
    return;
  }
  const std::vector<std::uint32_t> crcs = copy_with_checksums(copies, layout.checksum_threads);
  for (std::size_t i = 0; i < crcs.size(); ++i) {
    snapshot.known_crcs[layout.on_device[i].buffer_offset] = crcs[i];
  }
}

void SaveQueue::write(Job& job) {
  const auto release = [&] { std::exchange(job.buffer, nullptr)->busy = false; };
  std::exception_ptr failure;
  try {
    if (job.wait_for_copies) job.wait_for_copies();
    job.result.bytes = job.steps.stage(job.snapshot);
    announce(release);
    job.steps.publish();
    job.result.durable_ms = ms_since(job.start);
    if (job.steps.tidy) job.result.path = job.steps.tidy();
  } catch (const std::exception& error) {
    failure = std::current_exception();
    job.result.error = error.what();
  } catch (...) {
    failure = std::current_exception();
    job.result.error = "an exception of unknown type";
  }
  if (job.buffer) announce(release);
  if (failure) {
    emit(options_.warn,
         fmt::format("could not save {}: {}", job.result.path.string(), job.result.error));
  }
  {
    constexpr std::size_t kMostUnpolled = 1024;
    const std::lock_guard lock(mutex_);
    last_failure_ = failure;
    ended_.push_back(job.result);
    if (ended_.size() > kMostUnpolled) ended_.pop_front();
  }
  if (failure) {
    job.promise.set_exception(failure);
  } else {
    job.promise.set_value(job.result);
  }
}

Ticket SaveQueue::after_success(const Path& target, std::function<void()> job) {
  const auto task =
      std::make_shared<std::packaged_task<SaveResult()>>([this, target, job = std::move(job)] {
        // Only this thread sets the failure.
        if (!last_failure_) job();
        return SaveResult{.path = target};
      });
  Ticket ticket(task->get_future(), 0, 0);
  post([task] { (*task)(); });
  return ticket;
}

void SaveQueue::post(std::function<void()> job) {
  announce([&] { jobs_.push_back(std::move(job)); });
}

void SaveQueue::run() {
  block_signals_in_this_thread();
  is_writer_thread = true;
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    std::function<void()> job = std::move(jobs_.front());
    lock.unlock();
    try {
      job();
    } catch (...) {
      // Jobs report their own errors, but a user's file system may throw anything.
      emit(options_.warn, "the upkeep of the checkpoints failed with an exception of unknown type");
    }
    job = nullptr;
    lock.lock();
    jobs_.pop_front();
    changed_.notify_all();
  }
}

void SaveQueue::drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return jobs_.empty(); });
}

std::vector<SaveResult> SaveQueue::poll() {
  const std::lock_guard lock(mutex_);
  std::vector<SaveResult> results(ended_.begin(), ended_.end());
  ended_.clear();
  return results;
}

void SaveQueue::wait() {
  drain();
  if (last_failure_) std::rethrow_exception(last_failure_);
}

Ticket::Ticket(std::shared_future<SaveResult> result, double stall_ms, double slot_wait_ms)
    : result_(std::move(result)), stall_ms_(stall_ms), slot_wait_ms_(slot_wait_ms) {}

bool Ticket::done() const {
  return result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

SaveResult Ticket::wait() const { return result_.get(); }

}  // namespace cairnn::ckpt
