#include "foreign/pytorch/torch_tensor.h"

#include <algorithm>
#include <cstring>

#include "foreign/pytorch/python_literal.h"
#include "source.h"

namespace cairnn::ckpt {
namespace {

using pickle::Kind;
using pickle::Value;

struct TorchType {
  std::string_view storage, torch, numpy;
  DType dtype;
  std::uint64_t bytes;
};

constexpr TorchType kTorchTypes[] = {
    {"FloatStorage", "float32", "f4", DType::f32, 4},
    {"DoubleStorage", "float64", "f8", DType::f64, 8},
    {"HalfStorage", "float16", "f2", DType::f16, 2},
    {"BFloat16Storage", "bfloat16", "", DType::bf16, 2},
    {"LongStorage", "int64", "i8", DType::i64, 8},
    {"IntStorage", "int32", "i4", DType::i32, 4},
    {"ShortStorage", "int16", "i2", DType::i16, 2},
    {"CharStorage", "int8", "i1", DType::i8, 1},
    {"ByteStorage", "uint8", "u1", DType::u8, 1},
    {"BoolStorage", "bool", "b1", DType::boolean, 1},
    {"ComplexFloatStorage", "complex64", "c8", DType::c64, 8},
    {"ComplexDoubleStorage", "complex128", "", DType::opaque, 16},
    {"QInt8Storage", "", "", DType::i8, 1},
    {"QUInt8Storage", "", "", DType::u8, 1},
    {"QInt32Storage", "", "", DType::i32, 4},
    {"UntypedStorage", "", "", DType::u8, 1},
    {"", "uint16", "u2", DType::u16, 2},
    {"", "uint32", "u4", DType::u32, 4},
    {"", "uint64", "u8", DType::u64, 8},
    {"", "float8_e5m2", "", DType::f8_e5m2, 1},
    {"", "float8_e4m3fn", "", DType::f8_e4m3, 1},
    {"", "float8_e5m2fnuz", "", DType::f8_e5m2fnuz, 1},
    {"", "float8_e4m3fnuz", "", DType::f8_e4m3fnuz, 1},
    {"", "float8_e8m0fnu", "", DType::f8_e8m0, 1},
    {"", "complex32", "", DType::opaque, 4},
};

/// A type that is not known is listed, but not read as numbers.
TorchType torch_type(std::string_view TorchType::*column, std::string_view name) {
  const auto* found = std::ranges::find(kTorchTypes, name, column);
  if (name.empty() || found == std::end(kTorchTypes)) return {"", "", "", DType::opaque, 1};
  return *found;
}

/// Modules move between versions, and storages have one for each device.
std::string_view name_in(std::string_view package, Value value) {
  const std::string_view name = value.name();
  return name.starts_with(package) ? name.substr(name.rfind('.') + 1) : std::string_view();
}

std::int64_t count_in(Value value) {
  require(value.kind == Kind::integer && value.integer >= 0,
          "a tensor's size, stride or offset is not a count");
  return value.integer;
}

Shape counts_in(Value value) {
  if (value.name() == "torch.Size") value = value.arguments().item(0);
  require(value.kind == Kind::sequence, "a tensor's shape is not a tuple");
  require_at_most(value.items().size(), kMaxRank, "axes in a tensor");
  Shape counts;
  for (const Value& item : value.items()) counts.push_back(count_in(item));
  return counts;
}

/// `parts` starts with a storage, an offset, a shape and strides.
TorchTensor view_of_storage(Value parts, Value dtype = {}, Value flags = {}) {
  const std::optional<TorchStorage> storage = as_torch_storage(parts.item(0));
  require(storage.has_value(), "a tensor has no storage");
  TorchTensor tensor{.dtype = storage->dtype, .storage_key = storage->key};
  tensor.view = {storage->element_bytes, storage->first + count_in(parts.item(1)),
                 counts_in(parts.item(2)), counts_in(parts.item(3))};
  if (dtype.kind != Kind::none) {
    const TorchType type = torch_type(&TorchType::torch, name_in("torch.", dtype));
    tensor.dtype = type.dtype;
    tensor.view.element_bytes = type.bytes;
  }
  require_at_most(flags.entries().size() / 2, 16, "flags of a tensor");
  tensor.negated = flags.entry("neg").kind == Kind::boolean;
  tensor.conjugated = flags.entry("conj").kind == Kind::boolean;
  return tensor;
}

std::optional<TorchTensor> numpy_array(Value dtype, Shape shape, bool fortran, Value data) {
  const TorchType type = torch_type(&TorchType::numpy, dtype.arguments().item(0).text());
  TorchTensor array{.dtype = type.dtype, .big_endian = dtype.state().item(1).text() == ">"};
  array.latin1 = data.has_object() && data.object->latin1;
  array.array_data = data;
  const Kind kind = array.array_data.kind;
  if (type.dtype == DType::opaque || (kind != Kind::text && kind != Kind::blob)) return {};
  checked_bytes(type.bytes, shape);
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = fortran ? i : shape.size() - 1 - i;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  array.view = {type.bytes, 0, std::move(shape), std::move(strides)};
  return array;
}

std::optional<TorchTensor> as_numpy_array(Value value) {
  const std::string_view function = name_in("numpy.", value);
  const Value arguments = value.arguments();
  const Value state = value.state();
  if (function == "_reconstruct" && state.items().size() == 5) {
    const bool fortran = state.item(3).kind == Kind::boolean && state.item(3).integer != 0;
    return numpy_array(state.item(2), counts_in(state.item(1)), fortran, state.item(4));
  }
  // A fifth argument would permute the axes.
  if (function == "_frombuffer" && arguments.item(4).kind == Kind::none) {
    return numpy_array(arguments.item(1), counts_in(arguments.item(2)),
                       arguments.item(3).text() == "F", arguments.item(0));
  }
  return {};
}

std::optional<TorchTensor> as_wrapped_tensor(Value value, int wrappers);

/// The call `function(*arguments)`, whose result is then given `state`.
std::optional<TorchTensor> rebuilt_tensor(std::string_view function, Value arguments, Value state,
                                          int wrappers) {
  require_at_most(wrappers, 8, "wrappers around a tensor");
  if (function == "_rebuild_tensor" || function == "_rebuild_qtensor") {
    return view_of_storage(arguments);
  }
  if (function == "_rebuild_tensor_v2") return view_of_storage(arguments, {}, arguments.item(6));
  if (function == "_rebuild_tensor_v3") {
    return view_of_storage(arguments, arguments.item(6), arguments.item(7));
  }
  if (function.starts_with("_rebuild_from_type")) {
    return rebuilt_tensor(name_in("torch.", arguments.item(0)), arguments.item(2), {},
                          wrappers + 1);
  }
  // Before PyTorch 0.4, a parameter or a tensor could have its data in its state.
  const bool variable = function == "Parameter" || function == "Variable";
  if (variable || function.starts_with("_rebuild_parameter") ||
      function.starts_with("_rebuild_device_tensor") || function == "_rebuild_xla_tensor") {
    const Value parts = arguments.items().empty() ? state : arguments;
    return as_wrapped_tensor(parts.item(0), wrappers + 1);
  }
  if (function.ends_with("Tensor") && state.item(0).kind == Kind::persistent) {
    return view_of_storage(state);
  }
  return {};
}

std::optional<TorchTensor> as_wrapped_tensor(Value value, int wrappers) {
  if (value.kind != Kind::call) return {};
  if (auto array = as_numpy_array(value)) return array;
  return rebuilt_tensor(name_in("torch.", value), value.arguments(), value.state(), wrappers);
}

std::optional<Scalar> numpy_scalar(Value arguments) {
  const auto array = numpy_array(arguments.item(0), {}, false, arguments.item(1));
  if (!array || array->dtype == DType::c64 || array->array_data.text().size() > 16) return {};
  const std::string_view stored = array->array_data.text();
  const std::string data = array->latin1 ? decode_latin1(stored) : std::string(stored);
  if (data.size() != array->view.element_bytes) return {};
  HostTensor number{array->dtype, {}, {bytes_of(data).begin(), bytes_of(data).end()}};
  normalize_elements(*array, number.bytes);
  if (number.dtype == DType::i64 || number.dtype == DType::u64) {
    std::int64_t exact = 0;
    std::memcpy(&exact, number.bytes.data(), sizeof exact);
    if (number.dtype == DType::i64 || exact >= 0) return exact;
  }
  const double value = number.to_doubles().front();
  const bool is_real = arguments.item(0).arguments().item(0).text().starts_with('f');
  return is_real || number.dtype == DType::u64 ? Scalar(value) : static_cast<std::int64_t>(value);
}

}  // namespace

std::optional<TorchStorage> as_torch_storage(Value value) {
  const Value id = value.arguments();
  if (value.kind != Kind::persistent || id.item(0).text() != "storage") return {};
  const TorchType type = torch_type(&TorchType::storage, name_in("torch.", id.item(1)));
  require_at_most(id.item(2).text().size(), 256, "bytes in a storage's name");
  TorchStorage storage{std::string(id.item(2).text()), type.dtype, type.bytes};
  storage.count = count_in(id.item(4));
  if (id.item(5).kind == Kind::sequence) storage.first = count_in(id.item(5).item(1));
  return storage;
}

std::optional<TorchTensor> as_torch_tensor(Value value) {
  if (const auto storage = as_torch_storage(value)) {
    const auto count = static_cast<std::int64_t>(storage->count);
    return TorchTensor{storage->dtype, {storage->element_bytes, 0, {count}, {1}}, storage->key};
  }
  return as_wrapped_tensor(value, 0);
}

std::optional<Scalar> as_pickled_scalar(Value value) {
  if (value.kind == Kind::integer || value.kind == Kind::boolean) return value.integer;
  if (value.kind == Kind::real) return value.real;
  if (value.kind == Kind::text) return valid_utf8(value.text());
  if (name_in("numpy.", value) == "scalar") return numpy_scalar(value.arguments());
  return {};
}

std::optional<Scalar> as_numpy_scalar(Value value) {
  return name_in("numpy.", value) == "scalar" ? numpy_scalar(value.arguments()) : std::nullopt;
}

void normalize_elements(const TorchTensor& tensor, std::span<std::byte> elements) {
  const bool complex = tensor.dtype == DType::c64;
  const std::size_t width = complex ? 4 : tensor.view.element_bytes;
  for (std::size_t i = 0; i < elements.size() / width; ++i) {
    const std::span<std::byte> number = elements.subspan(i * width, width);
    if (tensor.big_endian) std::ranges::reverse(number);
    const bool imaginary = complex && i % 2 == 1;
    if (tensor.negated != (imaginary && tensor.conjugated)) number.back() ^= std::byte{0x80};
  }
}

}  // namespace cairnn::ckpt
