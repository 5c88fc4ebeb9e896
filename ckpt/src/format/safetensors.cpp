#include "format/safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/text.h"
#include "format/native_folder.h"
#include "format/strict_json.h"

namespace cairnn::ckpt {
namespace {

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);

void add_safetensors_entry(const std::string& name, const nlohmann::json& value,
                           SafetensorsHeader& header) {
  try {
    const auto& offsets = json_array(json_member(value, "data_offsets"));
    if (offsets.size() != 2) throw DamagedError("\"data_offsets\" is not a pair");
    const std::string& type = json_string(json_member(value, "dtype"));
    const nlohmann::json& shape = json_member(value, "shape");
    require_at_most(json_array(shape).size(), kMaxRank, "axes in a tensor");
    SafetensorsEntry entry{name, parse_dtype(type).value_or(DType::opaque), json_shape(shape)};
    entry.begin = json_count(offsets[0]);
    entry.end = json_count(offsets[1]);
    const bool is_known = entry.dtype != DType::opaque;
    const std::uint64_t bytes = stored_size(is_known ? entry.dtype : DType::u8, entry.shape);
    if (entry.end < entry.begin || (is_known && entry.end - entry.begin != bytes)) {
      throw DamagedError("its offsets do not fit its type and shape");
    }
    if (!is_known) {
      header.left_out.push_back(
          {name, "unsupported: a tensor of " + json_quoted(type.substr(0, 64))});
    } else if (value.size() > 3) {
      header.left_out.push_back(
          {name, "its entry has fields that safetensors does not define", false});
    }
    header.entries.push_back(std::move(entry));
  } catch (const DamagedError& error) {
    throw DamagedError(
        fmt::format("tensor {}: {}", json_quoted(name.substr(0, 1024)), error.what()));
  }
}

class SafetensorsSource final : public Source {
 public:
  SafetensorsSource(FileSystem& files, const Path& path, std::size_t tensors_before)
      : file_(open_file(files, path)) {
    if (file_.size() < kLengthBytes) {
      throw DamagedError(fmt::format("{} is cut short: it has {} bytes, and {} are wanted at 0",
                                     path.string(), file_.size(), kLengthBytes));
    }
    const std::uint64_t length = file_.little(0, kLengthBytes);
    if (length > file_.size() - kLengthBytes) {
      throw_damaged(path, "it ends before its header does, so it was cut or is not safetensors");
    }
    data_start_ = kLengthBytes + length;
    header_ = naming_file(path, [&] {
      require_at_most(length, kMaxHeaderBytes, "bytes in a header");
      const std::string json = file_.text(kLengthBytes, length);
      try {
        return parse_safetensors_header(json, file_.size() - data_start_, tensors_before);
      } catch (const DamagedError& error) {
        throw DamagedError(fmt::format("{}: {}", path.string(), error.what()));
      }
    });
    std::ranges::sort(header_.entries, {}, &SafetensorsEntry::name);
    contents_ = {.path = path, .format = "safetensors", .bytes = file_.size()};
    for (const SafetensorsEntry& entry : header_.entries) {
      contents_.tensors.push_back(
          whole_tensor(entry.name, entry.dtype, entry.shape, path.filename()));
    }
    contents_.scalars.insert(header_.metadata.begin(), header_.metadata.end());
    contents_.left_out = std::move(header_.left_out);
  }

  void read(std::size_t tensor, std::size_t, const Sink& sink) override {
    const SafetensorsEntry& entry = header_.entries.at(tensor);
    file_.part(data_start_ + entry.begin, entry.end - entry.begin).stream(sink);
  }

  /// The format has no checksum, and the extents were checked on opening.
  void verify_slice(std::size_t, std::size_t) override {}

 private:
  Bytes file_;
  std::uint64_t data_start_ = 0;
  SafetensorsHeader header_;
};

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view json, std::uint64_t data_bytes,
                                           std::size_t tensors_before) {
  if (!json.starts_with('{')) throw DamagedError("its header does not start with '{'");
  SafetensorsHeader header;
  parse_strict_json(json, [&](const std::string& name, const nlohmann::json& value) {
    if (name != "__metadata__") {
      require_at_most(tensors_before + header.entries.size() + 1, kMaxTensors,
                      tensors_before > 0 ? "tensors, with the shards before it" : "tensors");
      add_safetensors_entry(name, value, header);
    } else if (!value.is_null()) {
      for (const auto& [key, text] : json_object(value)) header.metadata[key] = json_string(text);
    }
  });
  std::ranges::stable_sort(header.entries, {},
                           [](const auto& one) { return std::pair(one.begin, one.end); });
  std::uint64_t end = 0;
  for (const SafetensorsEntry& entry : header.entries) {
    if (entry.begin != end) {
      throw DamagedError(fmt::format("tensor {} {}", json_quoted(entry.name),
                                     entry.begin < end ? "overlaps another" : "follows a gap"));
    }
    end = entry.end;
  }
  if (end != data_bytes) {
    throw DamagedError(fmt::format("it {}: its tensors take {} bytes, and it has {}",
                                   end > data_bytes ? "is cut short" : "has trailing bytes", end,
                                   data_bytes));
  }
  return header;
}

std::string encode_safetensors_header(const SafetensorsHeader& header, std::size_t alignment) {
  // The metadata comes first, and first in it what marks the file as ours.
  std::string out = std::string(kLengthBytes, '\0') + R"({"__metadata__":{)";
  std::vector<std::pair<std::string, std::string>> metadata(header.metadata.begin(),
                                                            header.metadata.end());
  std::stable_partition(metadata.begin(), metadata.end(),
                        [](const auto& one) { return one.first == kMarkKey; });
  for (const auto& [key, text] : metadata) {
    out += (out.ends_with('{') ? "" : ",") + json_entry(key, json_quoted(text));
  }
  out += '}';
  for (const SafetensorsEntry& entry : header.entries) {
    const nlohmann::ordered_json json = {{"dtype", dtype_name(entry.dtype)},
                                         {"shape", entry.shape},
                                         {"data_offsets", {entry.begin, entry.end}}};
    out += ',' + json_entry(entry.name, json.dump());
  }
  out += '}';
  out.resize((out.size() + alignment - 1) / alignment * alignment, ' ');
  const std::uint64_t length = out.size() - kLengthBytes;
  if (length > kMaxHeaderBytes) {
    throw InputError(fmt::format("the names of {} tensors are too long for a header of {} bytes",
                                 header.entries.size(), kMaxHeaderBytes));
  }
  std::memcpy(out.data(), &length, kLengthBytes);
  return out;
}

std::string safetensors_bytes(const std::vector<std::pair<std::string, TensorRef>>& host_tensors,
                              const std::map<std::string, std::string>& metadata) {
  SafetensorsHeader header{.metadata = metadata};
  std::string data;
  for (const auto& [name, tensor] : host_tensors) {
    data.append(static_cast<const char*>(tensor.data), byte_size(tensor.dtype, tensor.shape));
    header.append(name, tensor.dtype, tensor.shape);
  }
  return encode_safetensors_header(header, kLengthBytes) + data;
}

bool looks_like_safetensors(std::string_view start) {
  // Text may have a brace there too, but not the zero bytes of a small length.
  return start.size() > kLengthBytes && start[kLengthBytes] == '{' && start[kLengthBytes - 1] == 0;
}

std::unique_ptr<Source> open_safetensors(FileSystem& files, const Path& file,
                                         std::size_t tensors_before) {
  return std::make_unique<SafetensorsSource>(files, file, tensors_before);
}

}  // namespace cairnn::ckpt
