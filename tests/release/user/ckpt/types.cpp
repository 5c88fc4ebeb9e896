#include <cairnn/ckpt/types.h>

using namespace cairnn::ckpt;

void use_types() {
  using enum DType;
  for (const DType dtype :
       {boolean, u8,          i8,          u16,     i16,     u32, i32,     u64,
        i64,     f16,         bf16,        f32,     f64,     c64, f8_e5m2, f8_e4m3,
        f8_e8m0, f8_e4m3fnuz, f8_e5m2fnuz, f6_e2m3, f6_e3m2, f4,  string,  opaque}) {
    const std::string_view name = dtype_name(dtype);
    const std::optional<DType> parsed = parse_dtype(name);
    const int bits = dtype_bits(dtype);
  }
  const Shape shape = std::vector<std::int64_t>{2, 3};
  const std::string text = shape_text(shape);
  const std::uint64_t bytes = byte_size(f32, shape);
  const TensorRef tensor{.data = nullptr, .dtype = f32, .shape = shape, .on_device = true};
  const Slice slice{.tensor = tensor, .start = shape, .file = text};
  const std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>> value = Scalar();
  for (const Role role : {Role::weight, Role::average, Role::slot, Role::state}) {
    const TensorInfo info{.key = text,
                          .dtype = f32,
                          .shape = shape,
                          .role = role,
                          .slices = {SliceInfo{.start = shape, .shape = shape, .file = text}}};
  }
}
