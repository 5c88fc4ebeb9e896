#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "base/names.h"
#include "files/io.h"
#include "format/manifest.h"

namespace cairnn::ckpt {
namespace {

std::string metric_json(std::optional<double> metric) {
  if (!metric) return "null";
  if (std::isnan(*metric)) return "\"nan\"";
  return std::isinf(*metric) ? fmt::format("\"{}\"", *metric) : fmt::format("{}", *metric);
}

struct ScalarJson {
  std::string operator()(std::int64_t value) const {
    return fmt::format(R"({{"int64":{}}})", value);
  }
  std::string operator()(double value) const {
    return fmt::format(R"({{"float64":"{:016x}"}})", std::bit_cast<std::uint64_t>(value));
  }
  std::string operator()(const std::string& value) const {
    // Each character of "bytes" stands for one byte.
    return fmt::format(R"({{"{}":{}}})", is_utf8(value) ? "string" : "bytes", json_quoted(value));
  }
  std::string operator()(const std::vector<std::int64_t>& values) const {
    return fmt::format(R"({{"int64s":[{}]}})", fmt::join(values, ","));
  }
};

std::string tensor_json(const Inventory& inventory, const Record& record, std::size_t index) {
  const TensorInfo& tensor = inventory.tensors[index];
  std::string out = fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"role":"{}","slices":[)",
                                json_quoted(tensor.key), dtype_name(tensor.dtype),
                                fmt::join(tensor.shape, ","), role_name(tensor.role));
  std::size_t at = inventory.first_piece[index];
  for (const SliceInfo& slice : tensor.slices) {
    const Piece& piece = inventory.pieces[at];
    out += fmt::format(R"({{"file":"{}","offset":{},"crc32":{})", slice.file, piece.offset,
                       record.piece_crcs[at++]);
    if (piece.name != tensor.key) out += ",\"name\":" + json_quoted(piece.name);
    if (tensor.slices.size() > 1) {
      out += fmt::format(R"(,"start":[{}],"shape":[{}])", fmt::join(slice.start, ","),
                         fmt::join(slice.shape, ","));
    }
    out += &slice == &tensor.slices.back() ? "}" : "},";
  }
  return out += "]}";
}

/// Appends a member whose items stand one to a line, between the two `brackets`.
template <typename Items, typename Encode>
void append_section(std::string& out, std::string_view name, std::string_view brackets,
                    const Items& items, const Encode& encode) {
  out += fmt::format(",\n\"{}\":{}", name, brackets[0]);
  const char* separator = "\n";
  for (const auto& item : items) {
    (out += separator) += encode(item);
    separator = ",\n";
  }
  out += brackets[1];
}

}  // namespace

std::string_view role_name(Role role) {
  constexpr std::string_view kNames[] = {"weight", "average", "slot", "state"};
  return kNames[static_cast<int>(role)];
}

std::uint64_t Record::file_bytes() const {
  std::uint64_t total = 0;
  for (const StoredFile& file : files) total += file.bytes;
  return total;
}

std::string seal_manifest(std::string_view rest) {
  return fmt::format(R"({{"crc32":"{:08x}",{})", crc32_of(bytes_of(rest)), rest);
}

std::string encode_manifest(const Inventory& inventory, const Record& record) {
  const Standing& standing = record.standing;
  std::string out = fmt::format(
      "\"format\":\"cairnn-checkpoint\",\"version\":1,\n"
      R"("step":{},"metric":{},"better":"{}","ranked":{},"keep_forever":{},"adopted":{})",
      standing.step, metric_json(standing.metric),
      standing.better == Better::lower ? "lower" : "higher", standing.ranked, standing.keep_forever,
      standing.adopted);
  append_section(out, "files", "{}", record.files, [](const StoredFile& file) {
    return fmt::format(R"("{}":{{"bytes":{},"head_bytes":{},"head_crc32":{}}})", file.name,
                       file.bytes, file.head_bytes, file.head_crc);
  });
  append_section(out, "tensors", "{}", inventory.tensors, [&](const TensorInfo& tensor) {
    return tensor_json(inventory, record, &tensor - inventory.tensors.data());
  });
  append_section(out, "scalars", "{}", record.scalars, [](const auto& scalar) {
    return json_quoted(scalar.first) + ":" + std::visit(ScalarJson(), scalar.second);
  });
  append_section(out, "objects", "[]", inventory.objects, json_quoted);
  append_section(out, "links", "{}", inventory.links, [](const auto& link) {
    return json_quoted(link.first) + ":" + json_quoted(link.second);
  });
  out += "}\n";
  if (kSealBytes + out.size() > kMaxHeaderBytes) {
    throw InputError(fmt::format(
        "the manifest would pass the limit of {} bytes; save large values as tensors, and fewer",
        kMaxHeaderBytes));
  }
  return seal_manifest(out);
}

}  // namespace cairnn::ckpt
