#include <cairnn/core/tensor.h>

using namespace cairnn;

static_assert(Shape::kMaxRank >= 4);

void use_tensor() {
  for (const DType dtype : {DType::f32, DType::i32, DType::i64, DType::u8, DType::u16}) {
    const std::size_t bytes = size_of(dtype);
  }
  const Shape shape{2, 3};
  const std::int64_t sizes[] = {shape.rank(),   shape[0],        shape.back(),
                                *shape.begin(), shape.end()[-1], shape.elements()};
  const bool same = shape.with_back(4) == Shape();
  const std::string text = shape.to_string();
  const Tensor tensor{.data = nullptr, .dtype = DType::f32, .shape = shape};
  if (tensor) *tensor.as() = static_cast<float>(*tensor.as<std::int32_t>());
  const std::int64_t counts[] = {tensor.elements(), tensor.columns(), tensor.rows()};
  const std::size_t bytes = tensor.view(0, {3}).bytes();
}
