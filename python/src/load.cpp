// A checkpoint's tensors as NumPy arrays, which take over the memory that they were read into.

#include "load.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "cairnn/ckpt/reader.h"
#include "cairnn/text/printable.h"
#include "long_call.h"

namespace nb = nanobind;

namespace cairnn::python {
namespace {

/// Nothing for a type that NumPy lacks.
std::optional<nb::dlpack::dtype> numpy_type(ckpt::DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto of_kind = [&](Code code) {
    return nb::dlpack::dtype{static_cast<std::uint8_t>(code),
                             static_cast<std::uint8_t>(dtype_bits(dtype)), 1};
  };
  // clang-format off
  switch (dtype) {
    using enum ckpt::DType;
    case boolean: return of_kind(Code::Bool);
    case u8: case u16: case u32: case u64: return of_kind(Code::UInt);
    case i8: case i16: case i32: case i64: return of_kind(Code::Int);
    case f16: case f32: case f64: return of_kind(Code::Float);
    case c64: return of_kind(Code::Complex);
    case bf16: case f8_e5m2: case f8_e4m3: case f8_e8m0: case f8_e4m3fnuz: case f8_e5m2fnuz:
    case f6_e2m3: case f6_e3m2: case f4: case string: case opaque: break;
  }
  // clang-format on
  return std::nullopt;
}

/// Whether it has a NumPy type, as it is or widened.
bool is_loadable(const ckpt::TensorInfo& tensor) { return dtype_bits(tensor.dtype) >= 8; }

/// float32 holds every value of bf16 and of the 8-bit floats.
ckpt::HostTensor widened(const ckpt::HostTensor& narrow) {
  constexpr std::size_t kPieceBytes = 1 << 16;  // the doubles of a whole tensor may not fit
  ckpt::HostTensor wide{.dtype = ckpt::DType::f32, .shape = narrow.shape};
  wide.bytes.resize(byte_size(wide.dtype, wide.shape));
  std::byte* out = wide.bytes.data();
  ckpt::HostTensor piece{.dtype = narrow.dtype};
  for (std::size_t start = 0; start < narrow.bytes.size(); start += kPieceBytes) {
    const auto first = narrow.bytes.begin() + start;
    piece.bytes.assign(first, first + std::min(kPieceBytes, narrow.bytes.size() - start));
    for (const double value : piece.to_doubles()) {
      const auto single = static_cast<float>(value);
      std::memcpy(out, &single, sizeof single);
      out += sizeof single;
    }
  }
  return wide;
}

void warn_of_tensors_left_out(const ckpt::Reader& reader, LongCall& call) {
  std::map<std::string, std::vector<std::string>> names_by_reason;
  std::set<std::string> explained;
  for (const ckpt::LeftOut& part : reader.left_out()) {
    if (!part.may_hold_tensors) continue;
    names_by_reason[part.reason].push_back('"' + part.name + '"');
    explained.insert(part.name);
  }
  for (const ckpt::TensorInfo& tensor : reader.tensors()) {
    if (is_loadable(tensor) || explained.contains(tensor.key)) continue;
    const std::string reason = "unsupported: the type " + std::string(dtype_name(tensor.dtype));
    names_by_reason[reason].push_back('"' + tensor.key + '"');
  }
  for (const auto& [reason, names] : names_by_reason) {
    call.warn(reader.path().string() + ": left out " + text::some_names(names) + ": " + reason);
  }
}

struct Contents {
  std::map<std::string, ckpt::HostTensor> tensors;
  std::map<std::string, std::string> tied;  ///< the key that each such name is stored under
};

Contents read_contents(const ckpt::Path& path, LongCall& call) {
  const auto reader = ckpt::Reader::open(path, {.replica_loss = ckpt::ReplicaLoss::damages,
                                                .warn = std::bind_front(&LongCall::warn, &call)});
  warn_of_tensors_left_out(reader, call);
  Contents contents;
  for (const ckpt::TensorInfo& info : reader.tensors()) {
    if (!is_loadable(info)) continue;
    call.check_signals();
    ckpt::HostTensor tensor = reader.load(info.key);
    contents.tensors[info.key] = numpy_type(info.dtype) ? std::move(tensor) : widened(tensor);
  }
  for (const auto& [name, key] : reader.ties()) {
    if (contents.tensors.contains(key)) contents.tied[name] = key;
  }
  return contents;
}

nb::object to_array(ckpt::HostTensor tensor) {
  using Bytes = std::vector<std::byte>;
  auto bytes = std::make_unique<Bytes>(std::move(tensor.bytes));
  const nb::capsule owner(bytes.get(),
                          [](void* held) noexcept { delete static_cast<Bytes*>(held); });
  const std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end());
  return nb::ndarray<nb::numpy>(bytes.release()->data(), shape.size(), shape.data(), owner, nullptr,
                                numpy_type(tensor.dtype).value())
      .cast();
}

/// A name need not be UTF-8, and two that differ must stay apart.
nb::object to_name(const std::string& key) {
  return nb::bytes(key.data(), key.size()).attr("decode")("utf-8", "surrogateescape");
}

nb::dict load_arrays(const ckpt::Path& path) {
  Contents contents;
  LongCall::run([&](LongCall& call) { contents = read_contents(path, call); });
  nb::dict arrays;
  for (auto& [key, tensor] : contents.tensors) arrays[to_name(key)] = to_array(std::move(tensor));
  for (const auto& [name, key] : contents.tied) {
    arrays[to_name(name)] = nb::object(arrays[to_name(key)]);
  }
  return arrays;
}

}  // namespace

void bind_load(nb::module_& module) { module.def("load", load_arrays); }

}  // namespace cairnn::python
