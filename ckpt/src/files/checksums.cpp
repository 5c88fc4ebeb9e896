// The runs are laid end to end and cut into equal shares, one for each thread. So each thread goes
// in sequence, which keeps the system's read-ahead going, and one huge tensor is shared too. The
// checksums of a run's parts are joined afterwards.

#include "files/checksums.h"

#include <future>
#include <numeric>

#include "cairnn/ckpt/host_device.h"
#include "files/io.h"

namespace cairnn::ckpt {
namespace {

/// Modulo CRC-32's polynomial, whose highest bit here stands for 1, and lowest for x^31.
std::uint32_t crc_product(std::uint32_t a, std::uint32_t b) {
  constexpr std::uint32_t kPolynomial = 0xEDB88320;
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    if (a >> 31 != 0) product ^= b;
    b = (b >> 1) ^ ((b & 1) != 0 ? kPolynomial : 0);
  }
  return product;
}

/// What a checksum contributes to that of a longer run, in which so many bytes follow its own.
std::uint32_t crc_followed_by(std::uint32_t crc, std::uint64_t bytes) {
  for (std::uint32_t power = 1U << (31 - 8); bytes != 0; bytes >>= 1) {
    if ((bytes & 1) != 0) crc = crc_product(crc, power);
    power = crc_product(power, power);
  }
  return crc;
}

/// Each run that a share meets, with the share's contribution to its checksum.
using Contributions = std::vector<std::pair<std::size_t, std::uint32_t>>;

Contributions work_on_share(std::span<const std::uint64_t> sizes, std::uint64_t begin,
                            std::uint64_t end, const PartWork& work) {
  Contributions contributions;
  std::uint64_t start = 0;
  for (std::size_t run = 0; run < sizes.size(); start += sizes[run++]) {
    const std::uint64_t from = std::max(begin, start) - start;
    const std::uint64_t to = std::clamp(end, start, start + sizes[run]) - start;
    if (from >= to) continue;
    // A zero adds nothing, so work without checksums allocates nothing here.
    const std::uint32_t crc = work(run, from, to);
    if (crc != 0) contributions.emplace_back(run, crc_followed_by(crc, sizes[run] - to));
  }
  return contributions;
}

std::uint32_t read_part(const FileRange& range, std::uint64_t begin, std::uint64_t end) {
  std::unique_ptr<std::byte[]> scratch;
  if (range.out == nullptr) {
    scratch =
        std::make_unique_for_overwrite<std::byte[]>(std::min(end - begin, Bytes::kPieceBytes));
  }
  std::uint32_t crc = 0;
  for (std::uint64_t at = begin; at < end; at += Bytes::kPieceBytes) {
    const std::span piece(scratch ? scratch.get() : range.out + at,
                          std::min(end - at, Bytes::kPieceBytes));
    range.file->read(range.offset + at, piece);
    crc = crc32_of(piece, crc);
  }
  return crc;
}

}  // namespace

std::vector<std::uint32_t> work_in_shares(std::span<const std::uint64_t> sizes, std::size_t threads,
                                          const PartWork& work) {
  const std::uint64_t total = std::reduce(sizes.begin(), sizes.end());
  // A future waits for its thread when it is destroyed. A deferred one runs on this thread.
  std::vector<std::future<Contributions>> shares;
  for (std::size_t share = 0; share < threads; ++share) {
    const std::launch when =
        share == 0 ? std::launch::deferred : std::launch::async | std::launch::deferred;
    shares.push_back(std::async(when, work_on_share, sizes, total * share / threads,
                                total * (share + 1) / threads, std::cref(work)));
  }
  std::vector<std::uint32_t> crcs(sizes.size());
  for (auto& share : shares) {
    for (const auto& [run, contribution] : share.get()) crcs[run] ^= contribution;
  }
  return crcs;
}

std::vector<std::uint32_t> read_with_checksums(std::span<const FileRange> ranges) {
  std::vector<std::uint64_t> sizes(ranges.size());
  std::ranges::transform(ranges, sizes.begin(), &FileRange::bytes);
  return work_in_shares(sizes, threads_for_reading(std::reduce(sizes.begin(), sizes.end())),
                        [&](std::size_t run, std::uint64_t begin, std::uint64_t end) {
                          return read_part(ranges[run], begin, end);
                        });
}

}  // namespace cairnn::ckpt
