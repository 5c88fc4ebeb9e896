#include "safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "names.h"
#include "strict_json.h"

namespace cairnn::ckpt {
namespace {

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);

SafetensorsEntry parse_safetensors_entry(const std::string& name, const nlohmann::json& value) {
  try {
    const auto& offsets = json_array(json_member(value, "data_offsets"));
    if (offsets.size() != 2) throw DamagedError("\"data_offsets\" is not a pair");
    SafetensorsEntry entry{name, json_dtype(json_member(value, "dtype")),
                           json_shape(json_member(value, "shape"))};
    entry.begin = json_count(offsets[0]);
    entry.end = json_count(offsets[1]);
    if (entry.end < entry.begin ||
        entry.end - entry.begin != stored_size(entry.dtype, entry.shape)) {
      throw DamagedError("its offsets do not fit its type and shape");
    }
    return entry;
  } catch (const DamagedError& error) {
    throw DamagedError(fmt::format("tensor {}: {}", json_quoted(name), error.what()));
  }
}

class SafetensorsSource final : public Source {
 public:
  SafetensorsSource(FileSystem& files, const Path& path) : file_(files, path) {
    std::uint64_t length = 0;
    file_.read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (length > kMaxHeaderBytes) {
      throw DamagedError(fmt::format("{}: its header of {} bytes is over the limit of {}",
                                     path.string(), length, kMaxHeaderBytes));
    }
    const std::string json = file_.read_string(kLengthBytes, length);
    data_start_ = kLengthBytes + length;
    try {
      header_ = parse_safetensors_header(json, file_.size() - data_start_);
    } catch (const DamagedError& error) {
      throw DamagedError(fmt::format("{}: {}", path.string(), error.what()));
    }
    std::sort(header_.entries.begin(), header_.entries.end(),
              [](const auto& a, const auto& b) { return a.name < b.name; });
    contents_ = {.path = path, .format = "safetensors", .bytes = file_.size()};
    for (const SafetensorsEntry& entry : header_.entries) {
      contents_.tensors.push_back(
          whole_tensor(entry.name, entry.dtype, entry.shape, path.filename()));
    }
    contents_.scalars.insert(header_.metadata.begin(), header_.metadata.end());
  }

  const Contents& contents() const override { return contents_; }

  void read(std::size_t tensor, std::size_t, const Sink& sink) override {
    const SafetensorsEntry& entry = header_.entries.at(tensor);
    file_.stream(data_start_ + entry.begin, entry.end - entry.begin, sink);
  }

  /// The format has no checksum, and the extents were checked on opening.
  void verify_slice(std::size_t, std::size_t) override {}

 private:
  InputFile file_;
  std::uint64_t data_start_ = 0;
  SafetensorsHeader header_;
  Contents contents_;
};

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view json, std::uint64_t data_bytes) {
  if (!json.starts_with('{')) throw DamagedError("its header does not start with '{'");
  const nlohmann::json root = parse_strict_json(json);
  SafetensorsHeader header;
  for (const auto& [name, value] : json_object(root)) {
    if (name != "__metadata__") {
      header.entries.push_back(parse_safetensors_entry(name, value));
    } else if (!value.is_null()) {
      for (const auto& [key, text] : json_object(value)) header.metadata[key] = json_string(text);
    }
  }
  if (header.entries.size() > kMaxTensors) {
    throw InputError(fmt::format("a file of more than {} tensors is not supported", kMaxTensors));
  }
  std::stable_sort(header.entries.begin(), header.entries.end(), [](const auto& a, const auto& b) {
    return std::tie(a.begin, a.end) < std::tie(b.begin, b.end);
  });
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
  std::vector<std::string> metadata;
  metadata.reserve(header.metadata.size());
  for (const auto& [key, text] : header.metadata) {
    metadata.push_back(json_quoted(key) + ":" + json_quoted(text));
  }
  std::string out(kLengthBytes, '\0');
  out += fmt::format(R"({{"__metadata__":{{{}}})", fmt::join(metadata, ","));
  for (const SafetensorsEntry& entry : header.entries) {
    out += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                       json_quoted(entry.name), dtype_name(entry.dtype),
                       fmt::join(entry.shape, ","), entry.begin, entry.end);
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

bool looks_like_safetensors(std::string_view start) {
  // Text may have a brace there too, but not the zero bytes of a small length.
  return start.size() > kLengthBytes && start[kLengthBytes] == '{' && start[kLengthBytes - 1] == 0;
}

std::unique_ptr<Source> open_safetensors(FileSystem& files, const Path& file) {
  return std::make_unique<SafetensorsSource>(files, file);
}

}  // namespace cairnn::ckpt
