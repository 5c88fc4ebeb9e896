// NumPy's ".npy", which is one array, and ".npz", a zip archive of those. An array that is not
// numbers is listed with its whole record as its bytes; one of objects is never unpickled.

#include <fmt/core.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "foreign/arrays/zip_archive.h"
#include "foreign/formats.h"

namespace cairnn::ckpt {
namespace {

constexpr std::uint64_t kMaxNpyHeaderBytes = 1 << 20;
constexpr const char* kBadNpyHeader = "its NumPy header is malformed";

/// What is between a literal's first and last characters, which must be one of these `pairs`.
std::string_view inside(std::string_view literal, std::string_view pairs) {
  for (std::size_t i = 0; i < pairs.size() && literal.size() >= 2; i += 2) {
    if (literal.front() == pairs[i] && literal.back() == pairs[i + 1]) {
      return literal.substr(1, literal.size() - 2);
    }
  }
  throw Malformed(kBadNpyHeader);
}

/// Splits at each comma and colon that is outside quotes and brackets. The last may end the text.
std::vector<std::string_view> split_literals(std::string_view text) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  int depth = 0;
  char quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote != 0) {
      if (c == '\\') ++i;
      if (c == quote) quote = 0;
    } else if (c == '\'' || c == '"') {
      quote = c;
    } else if (c == '(' || c == '[' || c == '{') {
      ++depth;
    } else if (c == ')' || c == ']' || c == '}') {
      --depth;
    } else if (depth == 0 && (c == ',' || c == ':')) {
      parts.push_back(without_blanks(text.substr(start, i - start)));
      start = i + 1;
    }
  }
  require(depth == 0 && quote == 0, kBadNpyHeader);
  if (const auto last = without_blanks(text.substr(start)); !last.empty()) parts.push_back(last);
  return parts;
}

Shape parse_npy_shape(std::string_view tuple) {
  Shape shape;
  for (std::string_view digits : split_literals(inside(tuple, "()"))) {
    if (digits.ends_with('L')) digits.remove_suffix(1);  // Python 2's long
    const auto extent = parse_number<std::int64_t>(digits);
    require(extent.has_value(), kBadNpyHeader);
    shape.push_back(*extent);
  }
  return shape;
}

/// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
StoredArray parse_npy_description(std::string_view header) {
  constexpr std::string_view kQuotes = "''\"\"";
  const std::vector<std::string_view> parts = split_literals(inside(without_blanks(header), "{}"));
  require(parts.size() == 6, kBadNpyHeader);
  std::map<std::string_view, std::string_view> fields;
  for (std::size_t i = 0; i < parts.size(); i += 2)
    fields[inside(parts[i], kQuotes)] = parts[i + 1];
  const std::string_view order = fields["fortran_order"];
  require(order == "True" || order == "False", kBadNpyHeader);
  ElementType type = fields["descr"].starts_with('[')
                         ? ElementType{"records"}
                         : numpy_element_type(inside(fields["descr"], kQuotes));
  return contiguous_array(std::move(type), parse_npy_shape(fields["shape"]), order == "True");
}

struct NpyMember {
  StoredRecord record;
  StoredArray array;
  std::uint64_t data_start = 0;
};

NpyMember parse_npy(StoredRecord record) {
  const Bytes file = record.open();
  // Small reads in order, since going back in a compressed member starts it again.
  const std::string start = file.text(0, 8);
  require(start.starts_with("\x93NUMPY"), "it has an array that does not start as NumPy's do");
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) {
    throw Unsupported(fmt::format(
        "has version {} of NumPy's format, and versions 1 to 3 are read; save it as safetensors",
        version));
  }
  const int width = version == 1 ? 2 : 4;
  const Bytes header = file.part(8 + width, file.little(8, width));
  require_at_most(header.size(), kMaxNpyHeaderBytes, "bytes in an array's header");
  return {std::move(record), parse_npy_description(header.text()), 8 + width + header.size()};
}

class NumpySource final : public Source {
 public:
  NumpySource(const Path& path, const Bytes& file, FileFormat format) {
    contents_ = {.path = path, .format = "numpy", .step = step_in_name(path), .bytes = file.size()};
    if (format == FileFormat::npz) {
      add_archive(file);
    } else {
      add_array("tensor", StoredRecord::of(file));  // as torch.save's lone tensor is called
    }
    for (auto& [key, member] : members_) {
      contents_.tensors.push_back(
          whole_tensor(key, member.array.type.dtype, member.array.view.shape, path.filename()));
    }
  }

  void read(std::size_t tensor, std::size_t /*slice*/, const Sink& sink) override {
    NpyMember& member = members_.at(contents_.tensors[tensor].key);
    naming_file(contents_.path, [&] {
      if (member.array.type.dtype == DType::opaque) return member.record.stream(sink);
      member.record.read(member.array, sink, member.data_start);
    });
  }

  void verify(ReplicaLoss /*replica_loss*/) override {
    naming_file(contents_.path, [&] {
      for (auto& [key, member] : members_) member.record.stream(discard);
    });
  }

 private:
  void add_archive(const Bytes& file) {
    ZipContents archive = read_zip(file);
    contents_.left_out = std::move(archive.left_out);
    for (StoredRecord& record : archive.members) {
      std::string name = valid_utf8(record.name);
      if (name.ends_with(".npy")) {
        name.resize(name.size() - 4);
        add_array(name, std::move(record));
      } else if (record.size > 0) {
        const std::string key = add(name, {std::move(record)});
        contents_.left_out.push_back({key, "unsupported: an entry that is not an array"});
      }
    }
  }

  void add_array(const std::string& name, StoredRecord record) {
    const NpyMember member = parse_npy(std::move(record));
    const ElementType& type = member.array.type;
    const std::uint64_t stored = member.record.size - member.data_start;
    const std::uint64_t needed = member.array.bytes();
    if (stored < needed) throw EndsEarly();
    const std::string key = add(name, member);
    if (type.dtype == DType::opaque) {
      contents_.left_out.push_back({key, "unsupported: a NumPy array of " + type.name});
    } else if (stored > needed) {
      LeftOut rest = trailing_data(stored - needed);
      rest.name = key + " " + rest.name;
      contents_.left_out.push_back(std::move(rest));
    }
  }

  std::string add(const std::string& name, NpyMember member) {
    std::string key = unused_key(members_, name, clashes_);
    described_.spend(3 * key.size() + 512 + 48 * member.array.view.shape.size());
    members_.emplace(key, std::move(member));
    return key;
  }

  std::map<std::string, NpyMember> members_;
  std::uint64_t clashes_ = 0;
  Budget described_ = description_budget(2 * kMaxHeaderBytes);
};

}  // namespace

std::unique_ptr<Source> open_numpy(const Bytes& file, const Path& path, FileFormat format) {
  return naming_file(path, [&] { return std::make_unique<NumpySource>(path, file, format); });
}

}  // namespace cairnn::ckpt
