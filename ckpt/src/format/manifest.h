#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cairnn/ckpt/manager.h"
#include "format/source.h"

namespace cairnn::ckpt {

/// What a manager must know of a checkpoint to rebuild its lists.
struct SaveInfo {
  std::int64_t step = 0;
  std::optional<double> metric;
  Better better = Better::lower;
  bool ranked = false;  ///< its metric qualified for the best list
  bool keep_forever = false;
  bool adopted = false;
  std::vector<std::string> features;
};

struct StoredFile {
  std::string name;
  std::uint64_t bytes = 0;
  std::uint64_t head_bytes = 0;  ///< a tensor file's header, or all of a side file
  std::uint32_t head_crc = 0;
};

/// Where one slice's bytes are.
struct StoredSlice {
  std::size_t file = 0;
  std::string name;  ///< in the file's own header
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

/// The part of a manifest that is the same for each save of a plan.
struct Inventory {
  std::vector<TensorInfo> tensors;       ///< sorted by key
  std::vector<std::size_t> first_slice;  ///< of each tensor, whose slices follow in order
  std::vector<StoredSlice> slices;
  std::vector<std::string> objects;
  std::map<std::string, std::string> links;
};

/// The part that changes.
struct Record {
  SaveInfo save;
  std::vector<StoredFile> files;
  std::vector<std::uint32_t> slice_crcs;
  std::map<std::string, Scalar> scalars;

  std::uint64_t file_bytes() const;
};

struct Manifest {
  Inventory inventory;
  Record record;
  std::string seal;
  std::uint64_t bytes = 0;  ///< of the whole checkpoint
};

/// How many bytes at the start of a manifest hold the checksum of the rest.
inline constexpr std::size_t kSealBytes = 20;

/// Puts the checksum of `rest` in front of it.
std::string seal_manifest(std::string_view rest);
std::string encode_manifest(const Inventory& inventory, const Record& record);

/// Checks the checksum, and that heads and slices cover every file exactly. Throws DamagedError,
/// or InputError for a later version.
Manifest parse_manifest(std::string_view text);

}  // namespace cairnn::ckpt
