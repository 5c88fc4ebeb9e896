// The zip format, as PKWARE's APPNOTE gives it. libzip would copy the data again, and cannot align
// it. Sizes and offsets are always in their 64-bit form, so a small file tests what a huge one
// uses.

#include "write/zip_image.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "base/text.h"
#include "files/io.h"

namespace cairnn::ckpt {
namespace {

constexpr std::uint64_t kContentAlignment = 64;
constexpr std::uint64_t kLocalHeaderBytes = 30, kListedHeaderBytes = 46, kFieldHeadBytes = 4;
constexpr std::uint64_t kLocalSizesBytes = 16, kListedSizesBytes = 24;
constexpr std::uint64_t kWideEndBytes = 56, kLocatorBytes = 20, kPlainEndBytes = 22;
constexpr std::uint64_t kSizesField = 1;
constexpr std::uint64_t kWideVersion = 45;
constexpr std::uint64_t kInSizesField = 0xFFFF'FFFF;

class ZipPen {
 public:
  explicit ZipPen(std::byte* at) : at_(at) {}

  template <int kBytes>
  ZipPen& number(std::uint64_t value) {
    for (int i = 0; i < kBytes; ++i) *at_++ = static_cast<std::byte>(value >> (8 * i));
    return *this;
  }

  ZipPen& text(std::string_view text) {
    at_ = std::ranges::copy(bytes_of(text), at_).out;
    return *this;
  }

  void zeros_up_to(std::byte* end) { std::fill(at_, end, std::byte{0}); }

  /// What an entry's own header and its line in the directory have in common.
  ZipPen& description(const std::string& name, std::uint32_t crc, std::uint64_t field_bytes) {
    constexpr std::uint64_t kNameIsUtf8 = 1 << 11, kStored = 0, kStartOf1980 = 0x21 << 16;
    number<2>(kWideVersion).number<2>(kNameIsUtf8).number<2>(kStored).number<4>(kStartOf1980);
    number<4>(crc).number<4>(kInSizesField).number<4>(kInSizesField);
    return number<2>(name.size()).number<2>(field_bytes);
  }

 private:
  std::byte* at_;
};

}  // namespace

ZipImage::ZipImage(std::span<const ZipEntry> entries) {
  std::unordered_set<std::string_view> names;
  std::uint64_t directory_bytes = 0;
  for (const auto& [name, contents] : entries) {
    const auto refuse = [&name = name](const char* why) {
      throw InputError(fmt::format("the zip entry {} {}", json_quoted(name.substr(0, 256)), why));
    };
    if (name.empty() || name.size() > 0xFFFF || !is_utf8(name)) {
      refuse("needs a name of 1 to 65,535 bytes of UTF-8");
    }
    if (!names.insert(name).second) refuse("is named twice");
    const std::uint64_t bytes = byte_size(contents.dtype, contents.shape);
    if (dtype_bits(contents.dtype) == 0) refuse("is not numeric");
    if (bytes > 0 && contents.data == nullptr) refuse("has no memory");
    const std::uint64_t earliest = directory_offset_ + kLocalHeaderBytes + name.size() +
                                   2 * kFieldHeadBytes + kLocalSizesBytes;
    const std::uint64_t offset = earliest + -earliest % kContentAlignment;
    members_.push_back({name, directory_offset_, offset, bytes});
    layout_.place(contents, offset);
    directory_offset_ = offset + bytes;
    directory_bytes += kListedHeaderBytes + name.size() + kFieldHeadBytes + kListedSizesBytes;
  }
  file_bytes_ =
      directory_offset_ + directory_bytes + kWideEndBytes + kLocatorBytes + kPlainEndBytes;
  layout_.buffer_bytes = whole_pages(file_bytes_);
}

void ZipImage::complete(std::byte* buffer) const {
  ZipPen directory(buffer + directory_offset_);
  for (const auto& [name, header_offset, offset, bytes] : members_) {
    const std::uint32_t crc = crc32_of({buffer + offset, bytes});
    const std::uint64_t field_bytes = offset - header_offset - kLocalHeaderBytes - name.size();
    ZipPen header(buffer + header_offset);
    header.text("PK\3\4").description(name, crc, field_bytes).text(name);
    header.number<2>(kSizesField).number<2>(kLocalSizesBytes).number<8>(bytes).number<8>(bytes);
    // The padding is a field that readers pass over, under the name that PyTorch gives it.
    header.text("FB").number<2>(field_bytes - 2 * kFieldHeadBytes - kLocalSizesBytes);
    header.zeros_up_to(buffer + offset);

    directory.text("PK\1\2").number<2>(kWideVersion);
    directory.description(name, crc, kFieldHeadBytes + kListedSizesBytes);
    directory.number<2>(0).number<8>(0);  // no comment, disk number or attributes
    directory.number<4>(kInSizesField).text(name);
    directory.number<2>(kSizesField).number<2>(kListedSizesBytes);
    directory.number<8>(bytes).number<8>(bytes).number<8>(header_offset);
  }

  const std::uint64_t end_offset = file_bytes_ - kWideEndBytes - kLocatorBytes - kPlainEndBytes;
  const std::uint64_t count = members_.size(), directory_bytes = end_offset - directory_offset_;
  directory.text("PK\6\6").number<8>(kWideEndBytes - 12);  // the bytes after this number
  directory.number<2>(kWideVersion).number<2>(kWideVersion).number<8>(0);
  directory.number<8>(count).number<8>(count);
  directory.number<8>(directory_bytes).number<8>(directory_offset_);
  directory.text("PK\6\7").number<4>(0).number<8>(end_offset).number<4>(1);
  const std::uint64_t short_count = std::min<std::uint64_t>(count, 0xFFFF);
  directory.text("PK\5\6").number<4>(0).number<2>(short_count).number<2>(short_count);
  directory.number<4>(std::min(directory_bytes, kInSizesField));
  directory.number<4>(std::min(directory_offset_, kInSizesField)).number<2>(0);
  directory.zeros_up_to(buffer + layout_.buffer_bytes);
}

}  // namespace cairnn::ckpt
