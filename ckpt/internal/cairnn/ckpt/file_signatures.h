#pragma once

#include <cstddef>
#include <string_view>

// The kinds of file that people give by mistake, as a checkpoint or as a corpus. What to do about
// each is for the reader of those to say.

namespace cairnn::ckpt {

// clang-format off
enum class FileKind {
  gzip, bzip2, xz, zstd, zip, archive, tar, pdf, office, rtf, parquet, image, program,
  lfs_pointer, hdf5, gguf, lua_torch
};
// clang-format on

struct FileSignature {
  FileKind kind;
  std::string_view name;  ///< with its article
  std::string_view magic;
  std::size_t offset = 0;
};

/// Null if the file that starts so is of none of these kinds.
inline const FileSignature* find_signature(std::string_view start) {
  using namespace std::string_view_literals;
  using enum FileKind;
  static constexpr FileSignature kSignatures[] = {
      {gzip, "a gzip file", "\x1F\x8B\x08"},
      {bzip2, "a bzip2 file", "1AY&SY", 4},
      {xz, "an xz file", "\xFD\x37zXZ"},
      {zstd, "a zstd file", "\x28\xB5\x2F\xFD"},
      {zip, "a zip file (as .docx, .xlsx and .epub are)", "PK\x03\x04"},
      {archive, "a 7-Zip archive", "7z\xBC\xAF"},
      {archive, "a RAR archive", "Rar!\x1A\x07"},
      {tar, "a tar archive", "ustar\0"sv, 257},
      {tar, "a tar archive", "ustar  \0"sv, 257},
      {pdf, "a PDF file", "%PDF-"},
      {office, "an Office document", "\xD0\xCF\x11\xE0"},
      {rtf, "an RTF document", "{\\rtf1"},
      {parquet, "a Parquet file", "PAR1\x15"},
      {image, "a PNG image", "\x89PNG\r\n"},
      {image, "a JPEG image", "\xFF\xD8\xFF"},
      {program, "a program", "\177ELF"},
      {lfs_pointer, "a Git LFS pointer", "version https://git-lfs.github.com/spec/"},
      {hdf5, "an HDF5 file", "\x89HDF"},
      {gguf, "a GGUF file", "GGUF"},
      {lua_torch, "a Lua Torch file", "\3\0\0\0\1\0\0\0"sv},  // object 1 is a table
      {lua_torch, "a Lua Torch file", "\4\0\0\0\1\0\0\0"sv},  // or of a class
  };
  for (const FileSignature& signature : kSignatures) {
    if (start.size() >= signature.offset &&
        start.substr(signature.offset).starts_with(signature.magic)) {
      return &signature;
    }
  }
  return nullptr;
}

}  // namespace cairnn::ckpt
