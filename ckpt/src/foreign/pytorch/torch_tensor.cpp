#include "foreign/pytorch/torch_tensor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/text.h"
#include "files/io.h"

namespace cairnn::ckpt {
namespace {

using pickle::Kind;
using pickle::Value;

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

bool is_true(Value value) { return value.kind == Kind::boolean && value.integer != 0; }

TorchTensor unsupported_tensor(std::string_view what) {
  return {.left_out = "unsupported: " + valid_utf8(what.substr(0, 256))};
}

/// An array of a type that is not numbers keeps its bytes, if it is known which those are.
TorchTensor tensor_of(StoredArray array, std::string_view what) {
  const ElementType& type = array.type;
  if (type.dtype != DType::opaque) return {std::move(array)};
  TorchTensor tensor = unsupported_tensor(fmt::format("{} of {}", what, type.name));
  if (type.bytes > 0 && (type.bytes <= kMaxGatheredElementBytes || array.view.is_dense())) {
    tensor.array = std::move(array);
  }
  return tensor;
}

/// `parts` starts with a storage, an offset, a shape and strides.
TorchTensor view_of_storage(Value parts, Value dtype = {}, Value flags = {}) {
  const std::optional<TorchStorage> storage = as_torch_storage(parts.item(0));
  require(storage.has_value(), "a tensor has no storage");
  StoredArray array{dtype.kind == Kind::none ? storage->type
                                             : torch_element_type(name_in("torch.", dtype))};
  array.view = {array.type.bytes, storage->first + count_in(parts.item(1)),
                as_counts(parts.item(2)), as_counts(parts.item(3))};
  require(flags.entries().size() <= 32, "a tensor has more flags than there are");
  array.negated = is_true(flags.entry("neg"));
  array.conjugated = is_true(flags.entry("conj"));
  TorchTensor tensor = tensor_of(std::move(array), "a tensor");
  tensor.storage_key = storage->key;
  return tensor;
}

TorchTensor quantized_tensor(Value arguments) {
  TorchTensor tensor = view_of_storage(arguments);
  tensor.quantizer = arguments.item(4);
  const std::string_view scheme = name_in("torch.", tensor.quantizer.item(0));
  if (scheme != "per_tensor_affine" && !scheme.starts_with("per_channel_affine")) {
    return unsupported_tensor(fmt::format("a tensor quantized by the scheme '{}'", scheme));
  }
  // Types narrower than a byte are packed, so their strides do not say where their bytes are.
  return tensor.left_out.empty() ? tensor : TorchTensor{.left_out = tensor.left_out};
}

ElementType pickled_numpy_type(Value dtype) {
  const bool big_endian = dtype.state().item(1).text() == ">";
  const std::string_view code = dtype.arguments().item(0).text().substr(0, 32);
  ElementType type = numpy_element_type((big_endian ? ">" : "") + std::string(code));
  if (code.empty()) type.name = "a type of its own";
  // The unit of a date is in the type, so equal bytes need not be equal values.
  if (code.find_first_of("Mm") == 0) type.bytes = 0;
  return type;
}

TorchTensor numpy_array(StoredArray array, Value data) {
  if (data.kind != Kind::text && data.kind != Kind::blob) {
    return unsupported_tensor("a NumPy array of " + array.type.name);
  }
  TorchTensor tensor = tensor_of(std::move(array), "a NumPy array");
  tensor.array_data = data;
  return tensor;
}

void permute_axes(StridedView& view, const Shape& order) {
  const StridedView stored = view;
  require(order.size() == view.shape.size(), "an array's axes are in no order");
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    require(order[axis] < std::ssize(order) && std::ranges::count(order, order[axis]) == 1,
            "an array's axes are in no order");
    view.shape[axis] = stored.shape[order[axis]];
    view.strides[axis] = stored.strides[order[axis]];
  }
}

std::optional<TorchTensor> as_numpy_array(Value value) {
  const std::string_view function = name_in("numpy.", value);
  const Value arguments = value.arguments();
  const Value state = value.state();
  if (function == "_mareconstruct" || function == "_mrreconstruct") {
    return unsupported_tensor("a masked NumPy array");
  }
  if (function == "_reconstruct") {
    // A subclass may add to the state, as to give its numbers a unit.
    if (state.items().size() != 5 || state.item(0).kind != Kind::integer) {
      return unsupported_tensor(fmt::format("an array of the class {}", arguments.item(0).name()));
    }
    return numpy_array(contiguous_array(pickled_numpy_type(state.item(2)), as_counts(state.item(1)),
                                        is_true(state.item(3))),
                       state.item(4));
  }
  if (function != "_frombuffer") return {};
  StoredArray array =
      contiguous_array(pickled_numpy_type(arguments.item(1)), as_counts(arguments.item(2)),
                       arguments.item(3).text() == "F");
  if (arguments.item(4).kind != Kind::none) permute_axes(array.view, as_counts(arguments.item(4)));
  return numpy_array(std::move(array), arguments.item(0));
}

/// PyTorch rebuilds nothing but tensors with a function of such a name.
std::string kind_rebuilt_by(std::string_view function, Value arguments) {
  if (function.starts_with("_rebuild_sparse")) return "a sparse tensor";
  if (function == "_rebuild_nested_tensor" || function == "_rebuild_njt") return "a nested tensor";
  if (function.starts_with("_rebuild_meta")) return "a meta tensor, which has no data";
  if (function == "_rebuild_wrapper_subclass") {
    return fmt::format("a tensor of the class {}", arguments.item(0).name());
  }
  return fmt::format("a tensor that PyTorch makes with {}", function);
}

std::optional<TorchTensor> with_attributes(std::optional<TorchTensor> tensor, Value attributes) {
  if (tensor && attributes.kind != Kind::none) tensor->attributes = attributes;
  return tensor;
}

std::optional<TorchTensor> as_wrapped_tensor(Value value, int wrappers);

/// The call `function(*arguments)`, whose result is then given `state`.
std::optional<TorchTensor> rebuilt_tensor(std::string_view function, Value arguments, Value state,
                                          int wrappers) {
  require_at_most(wrappers, 8, "wrappers around a tensor");
  if (function == "_rebuild_tensor") return view_of_storage(arguments);
  if (function == "_rebuild_tensor_v2") return view_of_storage(arguments, {}, arguments.item(6));
  if (function == "_rebuild_tensor_v3") {
    return view_of_storage(arguments, arguments.item(6), arguments.item(7));
  }
  if (function == "_rebuild_qtensor") return quantized_tensor(arguments);
  if (function.starts_with("_rebuild_from_type")) {
    return with_attributes(
        rebuilt_tensor(name_in("torch.", arguments.item(0)), arguments.item(2), {}, wrappers + 1),
        arguments.item(3));
  }
  if (function == "_rebuild_parameter_with_state") {
    return with_attributes(as_wrapped_tensor(arguments.item(0), wrappers + 1), arguments.item(3));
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
  if (!function.starts_with("_rebuild_")) return {};
  TorchTensor tensor = unsupported_tensor(kind_rebuilt_by(function, arguments));
  tensor.has_parts = true;
  return tensor;
}

std::optional<TorchTensor> as_wrapped_tensor(Value value, int wrappers) {
  if (value.kind != Kind::call) return {};
  if (auto array = as_numpy_array(value)) return array;
  return rebuilt_tensor(name_in("torch.", value), value.arguments(), value.state(), wrappers);
}

std::string numpy_string(std::string_view stored) {
  std::u32string characters(stored.size() / 4, 0);
  std::memcpy(characters.data(), stored.data(), 4 * characters.size());
  std::string text;
  for (const char32_t character : characters) text += utf8_of(character);
  return text;
}

Scalar numpy_number(const StoredArray& array, std::string_view stored) {
  HostTensor number{array.type.dtype, {}, {bytes_of(stored).begin(), bytes_of(stored).end()}};
  array.normalize(number.bytes);
  if (number.dtype == DType::i64 || number.dtype == DType::u64) {
    std::int64_t exact = 0;
    std::memcpy(&exact, number.bytes.data(), sizeof exact);
    if (number.dtype == DType::i64 || exact >= 0) return exact;
    return std::to_string(static_cast<std::uint64_t>(exact));
  }
  const double value = number.to_doubles().front();
  return array.type.name.starts_with("float") ? Scalar(value) : static_cast<std::int64_t>(value);
}

}  // namespace

Shape as_counts(Value value) {
  if (value.name() == "torch.Size") value = value.arguments().item(0);
  require(value.kind == Kind::sequence, "a tensor's shape is not a tuple");
  require_at_most(value.items().size(), kMaxRank, "axes in a tensor");
  Shape counts;
  for (const Value& item : value.items()) counts.push_back(count_in(item));
  return counts;
}

std::optional<TorchStorage> as_torch_storage(Value value) {
  const Value id = value.arguments();
  if (value.kind != Kind::persistent || id.item(0).text() != "storage") return {};
  require_at_most(id.item(2).text().size(), 256, "bytes in a storage's name");
  TorchStorage storage{"data/" + std::string(id.item(2).text()),
                       storage_element_type(name_in("torch.", id.item(1)))};
  storage.count = count_in(id.item(4));
  if (id.item(5).kind == Kind::sequence) storage.first = count_in(id.item(5).item(1));
  return storage;
}

std::optional<TorchTensor> as_torch_tensor(Value value) {
  const std::optional<TorchStorage> storage = as_torch_storage(value);
  if (!storage) return as_wrapped_tensor(value, 0);
  TorchTensor tensor = tensor_of(contiguous_array(storage->type, {storage->count}), "a storage");
  tensor.storage_key = storage->key;
  return tensor;
}

std::optional<Scalar> as_numpy_scalar(Value value) {
  if (name_in("numpy.", value) != "scalar") return {};
  const ElementType type = pickled_numpy_type(value.arguments().item(0));
  const std::string_view stored = value.arguments().item(1).text();
  if (stored.size() != type.bytes || stored.size() > 1024) return {};
  if (type.name.starts_with("strings")) return numpy_string(stored);
  if (type.dtype == DType::opaque || type.is_complex) return {};
  return numpy_number(contiguous_array(type, {}), stored);
}

}  // namespace cairnn::ckpt
