#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace cairnn::ckpt {

/// The types of safetensors, and two for foreign entries that can be listed but are not numbers.
// clang-format off
enum class DType {
  boolean, u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32, f64, c64,
  f8_e5m2, f8_e4m3, f8_e8m0, f8_e4m3fnuz, f8_e5m2fnuz, f6_e2m3, f6_e3m2, f4,
  string, opaque
};
// clang-format on

/// The name in safetensors, such as "F32"; also "STRING" and "OPAQUE".
std::string_view dtype_name(DType dtype);
/// Knows the names of safetensors alone.
std::optional<DType> parse_dtype(std::string_view name);
/// The width of an element; 0 for `string` and `opaque`.
int dtype_bits(DType dtype);

/// Extents or coordinates, outermost first. A scalar has none.
using Shape = std::vector<std::int64_t>;

/// Such as "[2, 3]".
std::string shape_text(const Shape& shape);
/// Throws InputError for a negative extent, an overflow, or bits that do not fill whole bytes.
std::uint64_t byte_size(DType dtype, const Shape& shape);

/// Dense row-major memory that someone else owns.
struct TensorRef {
  void* data = nullptr;
  DType dtype = DType::f32;
  Shape shape;
  /// The library never touches such memory: it asks the caller for the copies.
  bool on_device = false;
};

/// A block of a partitioned tensor, dense by itself.
struct Slice {
  TensorRef tensor;
  Shape start;       ///< where its first element lies in the whole
  std::string file;  ///< such as "replica-1"; empty for the file of the whole
};

/// A small host value. Doubles keep every bit, and strings every byte.
using Scalar = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>>;

enum class Role {
  weight,   ///< in the file "model", and not auxiliary; every tensor of a foreign file
  average,  ///< of a weight, keyed "<weight>/.average"
  slot,     ///< an optimizer's, keyed "<variable>/.slot/<optimizer>/<name>"
  state     ///< all else
};

/// A stored block of a tensor.
struct SliceInfo {
  Shape start;
  Shape shape;
  std::string file;  ///< such as "replica-1.safetensors"
};

struct TensorInfo {
  std::string key;
  DType dtype = DType::f32;
  Shape shape;
  Role role = Role::weight;
  /// They tile the tensor. One that is not partitioned has one.
  std::vector<SliceInfo> slices;
};

}  // namespace cairnn::ckpt
