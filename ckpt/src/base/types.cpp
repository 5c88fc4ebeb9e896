#include "cairnn/ckpt/types.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <system_error>

#include "cairnn/ckpt/error.h"

namespace cairnn::ckpt {
namespace {

struct TypeFacts {
  std::string_view name;
  int bits;
};

// In the order of DType.
constexpr std::array<TypeFacts, 24> kTypeFacts{{
    {"BOOL", 8},    {"U8", 8},      {"I8", 8},          {"U16", 16},        {"I16", 16},
    {"U32", 32},    {"I32", 32},    {"U64", 64},        {"I64", 64},        {"F16", 16},
    {"BF16", 16},   {"F32", 32},    {"F64", 64},        {"C64", 64},        {"F8_E5M2", 8},
    {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6},
    {"F6_E3M2", 6}, {"F4", 4},      {"STRING", 0},      {"OPAQUE", 0},
}};
static_assert(kTypeFacts.size() == static_cast<std::size_t>(DType::opaque) + 1);

}  // namespace

IoError::IoError(const std::string& what, int code)
    : Error(what + ": " + std::generic_category().message(code)), code_(code) {}

std::string_view dtype_name(DType dtype) {
  return kTypeFacts.at(static_cast<std::size_t>(dtype)).name;
}

int dtype_bits(DType dtype) { return kTypeFacts.at(static_cast<std::size_t>(dtype)).bits; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kTypeFacts.size(); ++i) {
    if (kTypeFacts[i].bits > 0 && kTypeFacts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string shape_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::uint64_t byte_size(DType dtype, const Shape& shape) {
  if (std::any_of(shape.begin(), shape.end(), [](auto extent) { return extent < 0; })) {
    throw InputError(fmt::format("the shape {} has a negative extent", shape_text(shape)));
  }
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  // The margin lets callers count elements, bits and offsets without checks of their own.
  constexpr std::uint64_t kMaxElements = std::numeric_limits<std::int64_t>::max() / 64;
  std::uint64_t elements = 1;
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(elements, extent, &elements) || elements > kMaxElements) {
      throw InputError(fmt::format("the shape {} is too large", shape_text(shape)));
    }
  }
  const std::uint64_t bits = elements * dtype_bits(dtype);
  if (bits % 8 != 0) {
    throw InputError(
        fmt::format("{} {} does not fill whole bytes", dtype_name(dtype), shape_text(shape)));
  }
  return bits / 8;
}

}  // namespace cairnn::ckpt
