#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cairnn/ckpt/error.h"
#include "cairnn/ckpt/file_system.h"
#include "cairnn/ckpt/types.h"

namespace cairnn::ckpt {

class Source;

/// Receives consecutive pieces of some bytes. A piece is valid only during the call.
using Sink = std::function<void(std::span<const std::byte>)>;

/// What a lost or damaged "replica-<k>" file does to its checkpoint.
enum class ReplicaLoss { damages, tolerated };

struct OpenOptions {
  /// A run folder means its best checkpoint, or its latest if there is none.
  bool prefer_best = false;
  /// Whether choosing among a folder's checkpoints checks every byte, or just the files' sizes.
  bool verify = true;
  ReplicaLoss replica_loss = ReplicaLoss::tolerated;
  Warn warn;
  FileSystem* files = nullptr;  ///< null for the system's
};

/// A tensor in host memory.
struct HostTensor {
  DType dtype = DType::f32;
  Shape shape;
  std::vector<std::byte> bytes;

  /// Throws InputError for complex and non-numeric types, and those narrower than a byte.
  std::vector<double> to_doubles() const;
};

/// A part of a checkpoint that a Reader cannot give as numbers, a scalar or a side file.
struct LeftOut {
  std::string name;    ///< a key, or the name of a file
  std::string reason;  ///< such as "unsupported: a masked array"
  /// False only where it is known to hold no tensor, such as a date or a tokenizer's settings.
  bool may_hold_tensors = true;
};

/// An open checkpoint, ours or foreign. It needs no lock or write permission, and stays readable
/// while a writer prunes it. Each read is checked, and throws DamagedError or IoError. Copies share
/// the open files; use them from one thread at a time.
class Reader {
 public:
  /// `path` is a run folder, a folder of checkpoints, a checkpoint, a foreign file or a TensorFlow
  /// prefix. In a folder, a damaged checkpoint is passed over with a warning; one that is named
  /// never is. Where the latest is a guess, it warns, and left_out() has the other candidates.
  /// Throws CheckpointNotFound, or DamagedError if none is whole.
  static Reader open(const Path& path, const OpenOptions& options = {});

  const Path& path() const;
  /// Such as "cairnn", "safetensors", "tensorflow" or "torch"; of several files, the model's.
  const std::string& format() const;
  std::optional<std::int64_t> step() const;
  std::optional<double> metric() const;
  /// As it was saved with. A program should refuse a checkpoint that has one which it does not
  /// know.
  const std::vector<std::string>& features() const;

  /// Sorted by key.
  const std::vector<TensorInfo>& tensors() const;
  /// The further names of tensors that are stored once, each with the stored key.
  std::map<std::string, std::string> ties() const;
  /// Null if there is none. A tied name gives the stored tensor.
  const TensorInfo* find(std::string_view key) const;
  /// Throws TensorNotFound.
  const TensorInfo& tensor(std::string_view key) const;
  /// The average of the weight `key` if there is one, or else the weight.
  const TensorInfo& averaged(std::string_view key) const;
  /// Saved scalars, or a foreign file's metadata.
  const std::map<std::string, Scalar>& scalars() const;
  const std::vector<std::string>& side_files() const;
  /// Nothing if it was never saved.
  std::optional<std::string> side_file(std::string_view name) const;
  /// The rest: every file and value is either given by the calls above, or listed here.
  const std::vector<LeftOut>& left_out() const;

  /// The whole tensor, with its partitions joined.
  HostTensor load(std::string_view key) const;
  /// Likewise several tensors, each into host memory of its size, on a few threads. After an error,
  /// that memory may hold anything.
  void load_into(std::span<const std::pair<std::string, void*>> keys_and_memory) const;
  /// One tensor's bytes in pieces, in little memory unless it is partitioned along an inner axis.
  /// Damage may come to light only after the last piece.
  void stream(std::string_view key, const Sink& sink) const;
  /// Fills the part of host memory `out` that the tensor overlaps; type and rank must agree. The
  /// slices in lost or damaged replica files are left out, and returned.
  std::vector<SliceInfo> read_overlap(std::string_view key, const TensorRef& out) const;

  /// Checks every byte. Ours are read only once, however often it is called. Unless losses are
  /// tolerated, it also throws InputError for a part, such as "optimizer.pt", that was refused.
  void verify(ReplicaLoss replica_loss = ReplicaLoss::damages) const;

 private:
  friend class Source;
  explicit Reader(std::shared_ptr<Source> source);

  std::shared_ptr<Source> source_;
};

/// Which way a metric improves.
enum class Better { lower, higher };

struct CheckpointInfo {
  Path path;
  std::optional<std::int64_t> step;
  std::optional<double> metric;
  bool best = false;  ///< in the run's list of the best
  std::uint64_t bytes = 0;
  std::string damage;  ///< why it cannot be opened; empty if it can
  Better better = Better::lower;
  /// Neither the files nor their names show that it is newer than the one listed before it.
  bool order_is_guess = false;
  /// It is of a kind that is not read, such as ".h5", so `damage` is no fault of it.
  bool other_format = false;
};

enum class Listing {
  distinct,    ///< a checkpoint that is both recent and best appears once
  every_copy,  ///< it appears in each folder
  /// So too, and one that is unreadable or of a later version is listed, not thrown. Whatever lies
  /// among the checkpoints and may hold tensors is listed as of another format, and a cut pickle
  /// as damaged.
  everything
};

/// The checkpoints of a run or folder, oldest first, or the one that `path` names. Tensor data is
/// not read. Throws CheckpointNotFound if the path does not exist.
std::vector<CheckpointInfo> list_checkpoints(const Path& path, Listing listing = Listing::distinct,
                                             FileSystem& files = system_files());

/// What Reader::open would try first; nothing for an empty or absent folder. A `state_file` of
/// another name is believed instead of the folder's contents.
std::optional<Path> latest_checkpoint(const Path& folder,
                                      std::string_view state_file = "checkpoint");

/// Sorted keys with their shapes.
std::vector<std::pair<std::string, Shape>> list_variables(const Path& checkpoint);

/// Throws CheckpointNotFound or TensorNotFound.
HostTensor load_variable(const Path& checkpoint, std::string_view key);

}  // namespace cairnn::ckpt
