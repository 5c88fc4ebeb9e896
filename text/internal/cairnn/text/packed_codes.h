#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cairnn::text {

/// A long sequence of small numbers with random access, in about the memory of the text that it
/// came from: a code under 128 takes one byte, and the next 28,416 take two. It grows by blocks, so
/// it needs no size in advance and never holds two copies.
class PackedCodes {
 public:
  /// `code` is under 0x110000.
  void push_back(std::int32_t code) {
    open_.push_back(code);
    if (open_.size() == kBlockCodes) seal();
  }
  /// Call it once, after the last push_back and before any read.
  void finish();

  std::int64_t size() const { return sealed_ + static_cast<std::int64_t>(open_.size()); }
  /// The range must lie inside the sequence.
  void read(std::int64_t position, std::span<std::int32_t> codes) const;
  /// Frees the codes before `position`, which must not be read again. The position only grows.
  void release_before(std::int64_t position);

 private:
  static constexpr std::size_t kBlockCodes = std::size_t{1} << 16;
  static constexpr std::size_t kCodesPerOffset = 64;

  struct Block {
    std::vector<std::uint8_t> bytes;
    /// Where every 64th code starts. Empty if all codes are under 256, and so take a byte each.
    std::vector<std::uint32_t> offsets;

    void read(std::size_t first, std::span<std::int32_t> codes) const;
  };

  void seal();

  std::vector<Block> blocks_;
  std::size_t released_blocks_ = 0;
  std::int64_t sealed_ = 0;
  std::vector<std::int32_t> open_;
  std::vector<std::uint8_t> scratch_;
};

}  // namespace cairnn::text
