#include "base/numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace cairnn::ckpt {
namespace {

static_assert(std::endian::native == std::endian::little, "the files are little-endian");

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

/// A float narrower than 32 bits.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  bool has_infinity;

  unsigned sign() const { return 1U << (exponent_bits + mantissa_bits); }
  unsigned infinity() const { return sign() - (1U << mantissa_bits); }

  double decode(unsigned bits) const {
    const unsigned magnitude = bits & (sign() - 1);
    const int exponent = static_cast<int>(magnitude >> mantissa_bits);
    const unsigned unit = 1U << mantissa_bits;
    const unsigned mantissa = (magnitude & (unit - 1)) + (exponent > 0 ? unit : 0);
    double value = std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
    if (has_infinity && magnitude >= infinity()) {
      value = magnitude == infinity() ? std::numeric_limits<double>::infinity() : kNotANumber;
    }
    return (bits & sign()) != 0 ? -value : value;
  }

  std::uint16_t encode(double value) const {
    if (std::isnan(value)) return sign() - 1;
    const unsigned sign_bit = std::signbit(value) ? sign() : 0;
    const int exponent = std::clamp(std::ilogb(value), 1 - bias, bias);
    // A mantissa that rounds up to 2 carries into the exponent by itself.
    const double magnitude = std::ldexp(exponent + bias - 1, mantissa_bits) +
                             std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent));
    return sign_bit | static_cast<unsigned>(std::min<double>(magnitude, infinity()));
  }
};

constexpr SmallFloat kHalfFloat{5, 10, 15, true};
constexpr SmallFloat kBrainFloat{8, 7, 127, true};

template <typename T>
T unaligned(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <typename Round>
void store_all(std::span<const double> values, std::byte* out, const Round& round) {
  for (const double value : values) {
    const auto rounded = round(value);
    std::memcpy(out, &rounded, sizeof rounded);
    out += sizeof rounded;
  }
}

}  // namespace

bool has_doubles(DType dtype) { return dtype_bits(dtype) >= 8 && dtype != DType::c64; }

double element_value(DType dtype, const std::byte* element) {
  const auto first = unaligned<std::uint8_t>(element);
  // clang-format off
  switch (dtype) {
    case DType::boolean: return first != 0;
    case DType::u8: return first;
    case DType::i8: return unaligned<std::int8_t>(element);
    case DType::u16: return unaligned<std::uint16_t>(element);
    case DType::i16: return unaligned<std::int16_t>(element);
    case DType::u32: return unaligned<std::uint32_t>(element);
    case DType::i32: return unaligned<std::int32_t>(element);
    case DType::u64: return static_cast<double>(unaligned<std::uint64_t>(element));
    case DType::i64: return static_cast<double>(unaligned<std::int64_t>(element));
    case DType::f16: return kHalfFloat.decode(unaligned<std::uint16_t>(element));
    case DType::bf16: return kBrainFloat.decode(unaligned<std::uint16_t>(element));
    case DType::f32: return unaligned<float>(element);
    case DType::f64: return unaligned<double>(element);
    case DType::f8_e5m2: return SmallFloat{5, 2, 15, true}.decode(first);
    case DType::f8_e4m3:
      return (first & 0x7F) == 0x7F ? kNotANumber : SmallFloat{4, 3, 7, false}.decode(first);
    case DType::f8_e4m3fnuz:
      return first == 0x80 ? kNotANumber : SmallFloat{4, 3, 8, false}.decode(first);
    case DType::f8_e5m2fnuz:
      return first == 0x80 ? kNotANumber : SmallFloat{5, 2, 16, false}.decode(first);
    case DType::f8_e8m0: return first == 0xFF ? kNotANumber : std::ldexp(1.0, first - 127);
    default: return kNotANumber;
  }
  // clang-format on
}

bool can_round_into(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32 || dtype == DType::f64;
}

void round_into(DType dtype, std::span<const double> values, std::byte* out) {
  if (dtype == DType::f64) {
    store_all(values, out, [](double value) { return value; });
  } else if (dtype == DType::f32) {
    store_all(values, out, [](double value) { return static_cast<float>(value); });
  } else {
    const SmallFloat& format = dtype == DType::f16 ? kHalfFloat : kBrainFloat;
    store_all(values, out, [&](double value) { return format.encode(value); });
  }
}

std::vector<double> HostTensor::to_doubles() const {
  if (!has_doubles(dtype)) {
    throw InputError(fmt::format("{} values cannot be read as real numbers", dtype_name(dtype)));
  }
  const std::size_t width = dtype_bits(dtype) / 8;
  std::vector<double> values(bytes.size() / width);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = element_value(dtype, &bytes[i * width]);
  }
  return values;
}

void negate_integer(std::span<std::byte> number) {
  bool carry = true;
  for (std::byte& byte : number) {
    byte = static_cast<std::byte>(std::to_integer<unsigned>(~byte) + (carry ? 1U : 0U));
    carry = carry && byte == std::byte{0};
  }
}

}  // namespace cairnn::ckpt
