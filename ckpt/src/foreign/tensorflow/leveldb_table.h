#pragma once

#include "files/bytes.h"

namespace cairnn::ckpt {

/// CRC-32C, which LevelDB and TensorFlow store masked.
class Crc32c {
 public:
  /// At most 2 GiB at a time.
  void add(std::span<const std::byte> bytes);
  std::uint32_t masked() const;

 private:
  std::uint32_t state_ = 0xFFFFFFFF;
};

using TableVisitor = std::function<void(const std::string& key, std::string value)>;

/// Visits the entries of a LevelDB table in the order of their keys, checking each block.
void read_table(const Bytes& file, const TableVisitor& visit);

}  // namespace cairnn::ckpt
