#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cairnn/ckpt/error.h"
#include "cairnn/ckpt/file_system.h"
#include "cairnn/ckpt/graph.h"

namespace cairnn::ckpt {

class SaveQueue;

using SlotMemory = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

struct Copy {
  const void* source;
  void* slot;
  std::size_t bytes;
};

struct WriterOptions {
  /// Page-aligned host memory for a slot. Slots are made and freed on the caller's thread.
  std::function<SlotMemory(std::size_t bytes)> allocate;
  /// Starts the copies of the tensors that are `on_device`, within `save`. It returns a function,
  /// possibly empty, that the writer's thread calls to wait for them. There is one copy for each
  /// slice, since neighbouring addresses may belong to different allocations.
  std::function<std::function<void()>(std::span<const Copy>)> download;
  /// Hears at once of each failed save, too. It may be called from the writer's thread, and if it
  /// throws there, the warning is printed instead.
  Warn warn;
  FileSystem* files = nullptr;  ///< null for the system's
};

struct SaveOptions {
  std::int64_t step = 0;  ///< not negative
  std::optional<double> metric;
  /// Names and contents of small files to store under the checksum, such as "param.json".
  std::map<std::string, std::string> side_files;

  // The rest matter to a Manager alone.
  bool keep_forever = false;
  /// It rotates no checkpoint away until Manager::confirm.
  bool provisional = false;
  /// It comes from another run, with its metric: it enters the best list alone, even if it just
  /// equals the score to beat, and is never resumed from.
  bool adopted = false;
  /// It fails with InputError if the run has a later step, which a resume would prefer to it.
  bool must_be_latest = false;

  /// For any writer: names for what a program must know of to use the checkpoint rightly. With any,
  /// it has format version 2, which release 0.1 refuses. See Reader::features.
  std::vector<std::string> features = {};
};

struct SaveResult {
  Path path;
  std::int64_t step = 0;
  std::uint64_t bytes = 0;
  double stall_ms = 0;      ///< spent in `save`
  double slot_wait_ms = 0;  ///< the part of that spent waiting for a free slot
  double durable_ms = 0;    ///< from the call until a power cut could no longer lose it
  std::string error;        ///< empty if it succeeded
};

/// One save's outcome. It may be copied, dropped, or outlive the writer.
class Ticket {
 public:
  double stall_ms() const { return stall_ms_; }
  double slot_wait_ms() const { return slot_wait_ms_; }
  bool done() const;
  /// Returns once the checkpoint is durable, or throws what made the save fail.
  SaveResult wait() const;

 private:
  friend class SaveQueue;
  Ticket(std::shared_future<SaveResult> result, double stall_ms, double slot_wait_ms);

  std::shared_future<SaveResult> result_;
  double stall_ms_;
  double slot_wait_ms_;
};

/// A member of a zip archive.
struct ZipEntry {
  std::string name;
  TensorRef contents;
};

/// Snapshots into one of two slots, and writes from there on its own thread, in order. When both
/// are busy, `save` waits. One thread drives it.
class Writer {
 public:
  explicit Writer(WriterOptions options = {});
  /// Finishes the pending saves.
  ~Writer();

  /// Makes both slots now, so that no save pays for that.
  void reserve(const Plan& plan);
  /// Host tensors and scalars may change once it returns. The checkpoint appears whole or not at
  /// all. A checkpoint at `folder` is replaced; anything else there makes the save fail.
  Ticket save(const Plan& plan, const Path& folder, SaveOptions options = {});
  /// Likewise, but it writes one uncompressed zip archive, as PyTorch's files and NumPy's are, with
  /// each entry's contents at a multiple of 64 bytes. It replaces a file, and makes no folder.
  Ticket save_zip(std::span<const ZipEntry> entries, const Path& file);
  /// Removes a file, if it is there, after the saves before it. If the last of those has failed
  /// the file stays, since that save may have been meant to supersede it.
  Ticket remove(const Path& file);
  /// The saves that have ended since the last call, at most the latest 1,024. It never blocks.
  std::vector<SaveResult> poll();
  /// Waits for all saves, and throws if the last one failed.
  void wait();

 private:
  std::unique_ptr<SaveQueue> queue_;
};

}  // namespace cairnn::ckpt
