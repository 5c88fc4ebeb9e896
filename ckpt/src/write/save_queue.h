#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "cairnn/ckpt/writer.h"
#include "write/commit.h"

namespace cairnn::ckpt {

/// A writer's thread has no caller to throw to, so there a warning whose callback throws is printed
/// instead, and the work goes on. A queue's options must have been through this.
WriterOptions with_contained_warnings(WriterOptions options);

/// The two buffers, and the thread that runs jobs in the order given.
class SaveQueue {
 public:
  /// The steps of a save on that thread. The buffer is free after `stage`, which returns the size,
  /// and the checkpoint durable after `publish`. `tidy` may be empty, and returns where it now is.
  struct Steps {
    std::function<std::uint64_t(const Snapshot&)> stage;
    std::function<void()> publish;
    std::function<Path()> tidy;
  };

  explicit SaveQueue(WriterOptions options);
  ~SaveQueue();

  FileSystem& files() const { return or_system(options_.files); }
  const Warn& warn() const { return options_.warn; }

  void reserve(const Plan& plan);
  Ticket save(std::shared_ptr<const SlotLayout> layout, const Path& target, std::int64_t step,
              std::map<std::string, std::string> side_files, Steps steps);
  /// Runs `job` in its turn, unless the save before it has failed.
  Ticket after_success(const Path& target, std::function<void()> job);
  /// `job` must not throw.
  void post(std::function<void()> job);
  /// After it, and until the next job, the caller may touch what jobs touch.
  void drain();
  std::vector<SaveResult> poll();
  void wait();

 private:
  struct Buffer {
    SlotMemory memory;
    std::size_t bytes = 0;
    bool busy = false;
  };
  struct Job;

  Buffer& wait_for_buffer();
  void fit(Buffer& buffer, std::size_t bytes) const;
  void fill(Job& job) const;
  void write(Job& job);
  /// Makes a change under the lock, and wakes the other thread, which may be waiting for it.
  template <typename Change>
  void announce(const Change& change);
  void run();

  WriterOptions options_;
  std::array<Buffer, 2> buffers_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;  ///< the running one stays at the front
  std::deque<SaveResult> ended_;
  std::exception_ptr last_failure_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace cairnn::ckpt
