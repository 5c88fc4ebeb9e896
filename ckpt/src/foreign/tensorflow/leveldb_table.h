#pragma once

#include <bit>

#include "files/bytes.h"

namespace cairnn::ckpt {

/// CRC-32C of at most 2 GiB, continued from `crc`, which starts as 0.
std::uint32_t crc32c_of(std::span<const std::byte> bytes, std::uint32_t crc = 0);
/// As LevelDB and TensorFlow store it.
inline std::uint32_t masked(std::uint32_t crc) { return std::rotr(crc, 15) + 0xA282EAD8; }

using TableVisitor = std::function<void(const std::string& key, std::string value)>;

/// Visits the entries of a LevelDB table in the order of their keys, checking each block.
void read_table(const Bytes& file, const TableVisitor& visit);

}  // namespace cairnn::ckpt
