#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "files/io.h"

namespace cairnn::ckpt {

/// What a checkpoint holds, known without reading its data.
struct Contents {
  Path path;
  std::string format;
  std::optional<std::int64_t> step;
  std::optional<double> metric;
  std::vector<std::string> features;
  std::uint64_t bytes = 0;  ///< of all its files
  /// Sorted by key, with no repeats. Each has slices that tile it (see slices_tile in slices.h).
  std::vector<TensorInfo> tensors;
  std::map<std::string, Scalar> scalars;
  std::vector<std::string> side_files;
  /// All else that the checkpoint holds. A reader may drop nothing without listing it here.
  std::vector<LeftOut> left_out;
  /// The files that it reads, by their names in its folder, where its slices do not name them all.
  std::vector<std::string> files;
  /// The paths of the saved graph's objects; empty where there is no graph.
  std::vector<std::string> objects;
  /// Each edge that is not on a shortest path, and the shortest path of what it leads to.
  std::map<std::string, std::string> links;
};

/// One slice of one of Contents::tensors.
struct SliceRead {
  std::size_t tensor, slice;
  std::byte* out = nullptr;  ///< host memory for all its bytes; null to check them only
};

/// One format's side of a Reader, which joins the slices. A constructor opens every file, so that
/// pruning cannot take one away. Malformed input is DamagedError; what is well formed but not
/// supported is InputError.
class Source {
 public:
  static Reader reader_of(std::shared_ptr<Source> source) { return Reader(std::move(source)); }
  static Source& of(const Reader& reader) { return *reader.source_; }

  virtual ~Source() = default;

  const Contents& contents() const { return contents_; }
  /// Gives `sink` one slice of contents().tensors[tensor]: exactly byte_size(dtype, slice.shape)
  /// dense little-endian bytes, in pieces of any size up to a few MiB. It checks what checksums
  /// there are, by the end at the latest. A string or opaque entry gives its stored bytes.
  virtual void read(std::size_t tensor, std::size_t slice, const Sink& sink) = 0;
  /// Checks all that can be checked. By default, it reads every slice.
  virtual void verify(ReplicaLoss /*replica_loss*/) {
    for (std::size_t tensor = 0; tensor < contents_.tensors.size(); ++tensor) {
      for (std::size_t slice = 0; slice < contents_.tensors[tensor].slices.size(); ++slice) {
        Source::verify_slice(tensor, slice);
      }
    }
  }
  /// Checks one slice. By default, it reads it.
  virtual void verify_slice(std::size_t tensor, std::size_t slice) { read(tensor, slice, discard); }
  /// Reads or checks many slices, in any order, so their memory must not overlap. By default, it
  /// takes one after another.
  virtual void read_slices(std::span<const SliceRead> reads) {
    for (SliceRead one : reads) {
      if (one.out == nullptr) {
        verify_slice(one.tensor, one.slice);
      } else {
        read(one.tensor, one.slice,
             [&](auto piece) { one.out = std::ranges::copy(piece, one.out).out; });
      }
    }
  }
  /// Called only with a name of contents().side_files.
  virtual std::string side_file(const std::string& /*name*/) { return {}; }

  /// The value of a tensor that has no axes, and a type that has doubles.
  double read_number(std::size_t tensor) {
    HostTensor value{.dtype = contents_.tensors[tensor].dtype};
    read(tensor, 0, appending_to(value.bytes));
    return value.to_doubles().at(0);
  }

 protected:
  Contents contents_;
};

/// An entry that is stored in one piece.
inline TensorInfo whole_tensor(std::string key, DType dtype, Shape shape, std::string file) {
  SliceInfo slice{Shape(shape.size()), shape, std::move(file)};
  return {std::move(key), dtype, std::move(shape), Role::weight, {std::move(slice)}};
}

/// Null unless there is a scalar of this key and type.
template <typename T>
const T* find_scalar(const std::map<std::string, Scalar>& scalars, const std::string& key) {
  const auto found = scalars.find(key);
  return found == scalars.end() ? nullptr : std::get_if<T>(&found->second);
}

}  // namespace cairnn::ckpt
