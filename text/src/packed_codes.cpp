#include "cairnn/text/packed_codes.h"

#include <algorithm>

namespace cairnn::text {
namespace {

// The first byte gives a code's length, and holds its high bits.
constexpr int kFirstLeadOfTwo = 128;
constexpr int kFirstLeadOfThree = 239;
constexpr int kFirstCodeOfThree = kFirstLeadOfTwo + 256 * (kFirstLeadOfThree - kFirstLeadOfTwo);

void put_code(std::vector<std::uint8_t>& bytes, std::int32_t code) {
  if (code >= kFirstCodeOfThree) {
    bytes.push_back(kFirstLeadOfThree + (code >> 16));
    bytes.push_back(code >> 8);
  } else if (code >= kFirstLeadOfTwo) {
    code -= kFirstLeadOfTwo;
    bytes.push_back(kFirstLeadOfTwo + (code >> 8));
  }
  bytes.push_back(code);
}

std::int32_t take_code(const std::uint8_t*& bytes) {
  const int lead = *bytes++;
  if (lead < kFirstLeadOfTwo) return lead;
  const int second = *bytes++;
  if (lead < kFirstLeadOfThree) return kFirstLeadOfTwo + ((lead - kFirstLeadOfTwo) << 8) + second;
  return ((lead - kFirstLeadOfThree) << 16) + (second << 8) + *bytes++;
}

}  // namespace

void PackedCodes::seal() {
  Block& block = blocks_.emplace_back();
  if (std::all_of(open_.begin(), open_.end(), [](std::int32_t code) { return code < 256; })) {
    block.bytes.assign(open_.begin(), open_.end());
  } else {
    scratch_.clear();
    block.offsets.reserve(open_.size() / kCodesPerOffset + 1);
    for (std::size_t i = 0; i < open_.size(); ++i) {
      if (i % kCodesPerOffset == 0) block.offsets.push_back(scratch_.size());
      put_code(scratch_, open_[i]);
    }
    block.bytes = scratch_;  // a copy has no spare capacity
  }
  sealed_ += static_cast<std::int64_t>(open_.size());
  open_.clear();
}

void PackedCodes::finish() {
  if (!open_.empty()) seal();
  open_.shrink_to_fit();
  scratch_.clear();
  scratch_.shrink_to_fit();
}

void PackedCodes::release_before(std::int64_t position) {
  while (released_blocks_ < position / kBlockCodes) blocks_[released_blocks_++] = Block();
}

void PackedCodes::Block::read(std::size_t first, std::span<std::int32_t> codes) const {
  if (offsets.empty()) {
    std::copy_n(bytes.data() + first, codes.size(), codes.begin());
    return;
  }
  const std::uint8_t* next = bytes.data() + offsets[first / kCodesPerOffset];
  for (std::size_t skipped = 0; skipped < first % kCodesPerOffset; ++skipped) take_code(next);
  for (std::int32_t& code : codes) code = take_code(next);
}

void PackedCodes::read(std::int64_t position, std::span<std::int32_t> codes) const {
  for (auto at = static_cast<std::size_t>(position); !codes.empty();) {
    const std::size_t count = std::min(codes.size(), kBlockCodes - at % kBlockCodes);
    blocks_[at / kBlockCodes].read(at % kBlockCodes, codes.first(count));
    codes = codes.subspan(count);
    at += count;
  }
}

}  // namespace cairnn::text
