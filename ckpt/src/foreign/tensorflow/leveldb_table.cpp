#include "foreign/tensorflow/leveldb_table.h"

#include <isa-l/crc.h>
#include <snappy-c.h>

#include "foreign/formats.h"

namespace cairnn::ckpt {
namespace {

class TableReader {
 public:
  explicit TableReader(const Bytes& file) : file_(file) {}

  /// Visits the block whose offset and size are next in `handle`.
  void visit_block(Cursor& handle, const TableVisitor& visit) {
    const Bytes block(load_block(handle));
    require(block.size() >= 4, "a block of the index is too short");
    const std::uint64_t restarts = block.little(block.size() - 4, 4);
    require(restarts < block.size() / 4, "a block of the index has too many restart points");
    Cursor entries(block.part(0, block.size() - 4 * (restarts + 1)));
    std::string key;
    while (!entries.at_end()) {
      const std::uint64_t shared = entries.varint();
      const std::uint64_t unshared = entries.varint();
      const std::uint64_t value_bytes = entries.varint();
      require(shared <= key.size(), "a key shares more than its predecessor has");
      unfolded_.spend(shared);
      key.resize(shared);
      key += entries.text(unshared);
      visit(key, entries.text(value_bytes));
    }
  }

 private:
  std::string load_block(Cursor& handle) {
    const std::uint64_t offset = handle.varint();
    const std::uint64_t size = handle.varint();
    unfolded_.spend(size);
    std::string block = file_.text(offset, size + 1);
    [[maybe_unused]] const std::uint64_t stored_crc = file_.little(offset + size + 1, 4);
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION  // where it would hide all that follows
    require(stored_crc == masked(crc32c_of(bytes_of(block))),
            "a block of the index fails its checksum");
#endif
    const char compression = block.back();
    block.pop_back();
    require(compression == 0 || compression == 1, "a block has an unknown compression");
    return compression == 0 ? block : uncompress(block);
  }

  std::string uncompress(const std::string& block) {
    std::size_t size = 0;
    require(snappy_validate_compressed_buffer(block.data(), block.size()) == SNAPPY_OK &&
                snappy_uncompressed_length(block.data(), block.size(), &size) == SNAPPY_OK,
            "a compressed block of the index is malformed");
    unfolded_.spend(size);
    std::string plain(size, '\0');
    snappy_uncompress(block.data(), block.size(), plain.data(), &size);
    return plain;
  }

  const Bytes& file_;
  /// Compression, shared prefixes and repeated blocks all let a small file unfold.
  Budget unfolded_{kMaxHeaderBytes, "bytes in an index"};
};

}  // namespace

std::uint32_t crc32c_of(std::span<const std::byte> bytes, std::uint32_t crc) {
  // ISA-L's declaration lacks the const.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~crc);
}

void read_table(const Bytes& file, const TableVisitor& visit) {
  require(has_table_magic(file), "it does not end as a TensorFlow index does, so it may be cut");
  Cursor footer(file.part(file.size() - kTableFooterBytes, kTableFooterBytes - 8));
  TableReader reader(file);
  // TensorFlow leaves the block of filters empty, but it has a checksum too.
  reader.visit_block(footer, [](const std::string&, const std::string&) {});
  std::optional<std::string> previous;
  reader.visit_block(footer, [&](const std::string&, std::string block) {
    Cursor handle{Bytes(std::move(block))};
    reader.visit_block(handle, [&](const std::string& key, std::string value) {
      require(!previous || *previous < key, "the keys of the index are out of order");
      previous = key;
      visit(key, std::move(value));
    });
  });
}

}  // namespace cairnn::ckpt
