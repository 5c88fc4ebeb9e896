#pragma once

#include <map>
#include <memory>

#include "foreign/bytes.h"

namespace cairnn::ckpt {

/// A zip file, read through libzip. Faults of the archive are Malformed. One thread at a time.
class ZipArchive {
 public:
  struct Entry {
    std::uint64_t index = 0;
    std::uint64_t size = 0;
    std::uint32_t crc = 0;
    bool compressed = false;
  };

  explicit ZipArchive(Bytes file);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  /// The result may outlive the archive, and checks no CRC. Reading a compressed entry backwards
  /// starts it again.
  Bytes open(const Entry& entry) const;

 private:
  class Handle;
  class OpenEntry;

  std::shared_ptr<Handle> handle_;
  std::map<std::string, Entry> entries_;
};

}  // namespace cairnn::ckpt
