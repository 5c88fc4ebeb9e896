#include "foreign/arrays/zip_directory.h"

#include <fmt/core.h>

#include <algorithm>

#include "foreign/arrays/zip_archive.h"

namespace cairnn::ckpt {
namespace {

std::uint64_t number_at(const Bytes& bytes, std::uint64_t offset, int width) {
  return Cursor(bytes.part(offset, width)).little(width);
}

}  // namespace

ZipEnd read_zip_end(const Bytes& file) {
  constexpr std::uint64_t kEndBytes = 22, kLongestComment = 0xFFFF, kZip64Bytes = 56 + 20;
  const std::uint64_t tail_at =
      file.size() - std::min(file.size(), kZip64Bytes + kEndBytes + kLongestComment);
  const std::string tail = file.text(tail_at, file.size() - tail_at);
  const std::size_t found = tail.rfind("PK\5\6");
  if (found == std::string::npos || tail.size() - found < kEndBytes) return {};
  const std::uint64_t end_at = tail_at + found;
  const bool is_zip64 = found >= kZip64Bytes && tail.substr(found - kZip64Bytes, 4) == "PK\6\6";
  const std::uint64_t directory_end = is_zip64 ? end_at - kZip64Bytes : end_at;
  const std::uint64_t size =
      is_zip64 ? number_at(file, directory_end + 40, 8) : number_at(file, end_at + 12, 4);
  const std::uint64_t offset =
      is_zip64 ? number_at(file, directory_end + 48, 8) : number_at(file, end_at + 16, 4);
  if (size <= directory_end) {
    require_at_most(size, kMaxZipDirectoryBytes, "bytes in a zip directory");
    const std::uint64_t start = directory_end - size;
    if (offset < start && file.text(start - offset, 4) == "PK\3\4") {
      throw Unsupported(
          "is several zip archives end to end; if it is a part of a PyTorch distributed "
          "checkpoint, give its folder, or else save each object to a file of its own");
    }
  }
  const std::uint64_t archive_end = end_at + kEndBytes + number_at(file, end_at + 20, 2);
  return {offset, size, file.size() - std::min(file.size(), archive_end)};
}

ListedEntry next_listed_entry(Cursor& directory) {
  constexpr std::uint64_t kInExtraField = 0xFFFF'FFFF, kZip64Field = 1;
  const Bytes fixed(directory.text(46));
  ListedEntry entry{directory.text(number_at(fixed, 28, 2)), number_at(fixed, 42, 4)};
  Cursor extra(Bytes(directory.text(number_at(fixed, 30, 2))));
  directory.take(number_at(fixed, 32, 2));  // the comment
  if (entry.header_offset != kInExtraField) return entry;
  while (extra.little(2) != kZip64Field) extra.take(extra.little(2));
  extra.take(2);
  for (const std::uint64_t size_at : {20, 24}) {
    if (number_at(fixed, size_at, 4) == kInExtraField) extra.take(8);
  }
  entry.header_offset = extra.little(8);
  return entry;
}

void check_entry_name(const Bytes& file, const ListedEntry& entry) {
  constexpr std::uint64_t kNameLengthAt = 26, kNameAt = 30;
  const std::string header = file.text(entry.header_offset, kNameAt + entry.name.size());
  if (number_at(Bytes(header), kNameLengthAt, 2) != entry.name.size() ||
      !header.ends_with(entry.name)) {
    throw Malformed(
        fmt::format("its entry '{}' has another name in its own header", valid_utf8(entry.name)));
  }
}

}  // namespace cairnn::ckpt
