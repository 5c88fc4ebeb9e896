#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "foreign/arrays/stored_array.h"

namespace cairnn::ckpt {
namespace {

struct TypeNames {
  std::string_view torch, storage, numpy;
  DType dtype;
  std::uint64_t bytes;
};

// A quantized storage holds plain integers; the tensor that uses it has their scale.
constexpr TypeNames kTypeNames[] = {
    {"float32", "FloatStorage", "f4", DType::f32, 4},
    {"float64", "DoubleStorage", "f8", DType::f64, 8},
    {"float16", "HalfStorage", "f2", DType::f16, 2},
    {"bfloat16", "BFloat16Storage", "", DType::bf16, 2},
    {"int64", "LongStorage", "i8", DType::i64, 8},
    {"int32", "IntStorage", "i4", DType::i32, 4},
    {"int16", "ShortStorage", "i2", DType::i16, 2},
    {"int8", "CharStorage", "i1", DType::i8, 1},
    {"uint8", "ByteStorage", "u1", DType::u8, 1},
    {"bool", "BoolStorage", "b1", DType::boolean, 1},
    {"complex64", "ComplexFloatStorage", "c8", DType::c64, 8},
    {"complex128", "ComplexDoubleStorage", "c16", DType::opaque, 16},
    {"int8", "QInt8Storage", "", DType::i8, 1},
    {"uint8", "QUInt8Storage", "", DType::u8, 1},
    {"int32", "QInt32Storage", "", DType::i32, 4},
    {"quint4x2", "QUInt4x2Storage", "", DType::opaque, 1},
    {"quint2x4", "QUInt2x4Storage", "", DType::opaque, 1},
    {"uint8", "UntypedStorage", "", DType::u8, 1},
    {"uint16", "", "u2", DType::u16, 2},
    {"uint32", "", "u4", DType::u32, 4},
    {"uint64", "", "u8", DType::u64, 8},
    {"float8_e5m2", "", "", DType::f8_e5m2, 1},
    {"float8_e4m3fn", "", "", DType::f8_e4m3, 1},
    {"float8_e5m2fnuz", "", "", DType::f8_e5m2fnuz, 1},
    {"float8_e4m3fnuz", "", "", DType::f8_e4m3fnuz, 1},
    {"float8_e8m0fnu", "", "", DType::f8_e8m0, 1},
    {"float4_e2m1fn_x2", "", "", DType::opaque, 1},
    {"complex32", "", "", DType::opaque, 4},
};

constexpr std::size_t kLongestTypeName = 64;

ElementType type_named(std::string_view TypeNames::*column, std::string_view name) {
  const auto* found = std::ranges::find(kTypeNames, name, column);
  if (name.empty() || found == std::end(kTypeNames)) {
    return {valid_utf8(name.substr(0, kLongestTypeName))};
  }
  return {std::string(found->torch), found->dtype, found->bytes,
          found->torch.starts_with("complex")};
}

}  // namespace

ElementType torch_element_type(std::string_view name) {
  return type_named(&TypeNames::torch, name);
}

ElementType storage_element_type(std::string_view name) {
  return type_named(&TypeNames::storage, name);
}

ElementType numpy_element_type(std::string_view code) {
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  ElementType type = type_named(&TypeNames::numpy, code);
  if (type.bytes > 0) {
    type.big_endian = big_endian;
    return type;
  }
  constexpr std::string_view kLetters = "USVMmfcO";
  constexpr std::string_view kKinds[] = {"strings",         "byte strings", "records",
                                         "dates",           "time spans",   "floats",
                                         "complex numbers", "objects"};
  const std::size_t kind = code.empty() ? std::string_view::npos : kLetters.find(code[0]);
  if (kind == std::string_view::npos) return type;
  type.name = std::string(kKinds[kind]) + " (" + type.name + ")";
  std::uint32_t count = 0;
  if (code[0] != 'O') std::from_chars(code.data() + 1, code.data() + code.size(), count);
  type.bytes = std::uint64_t{count} * (code[0] == 'U' ? 4 : 1);
  return type;
}

}  // namespace cairnn::ckpt
