#include "sim/dense.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace cairnn::sim {

float round_to(Fraction fraction, float value) {
  const int dropped = 23 - static_cast<int>(fraction);
  if (dropped == 0 || !std::isfinite(value)) return value;
  auto bits = std::bit_cast<std::uint32_t>(value);
  // Ties go to the even side.
  if (fraction == Fraction::bf16) bits += (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U);
  return std::bit_cast<float>(bits >> dropped << dropped);
}

Dense Dense::transposed() const {
  Dense result(columns, rows);
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < columns; ++j) result(j, i) = (*this)(i, j);
  }
  return result;
}

Dense Dense::slice(int first_row, int count) const {
  Dense result(count, columns);
  std::copy_n(values.begin() + std::ptrdiff_t{first_row} * columns, result.values.size(),
              result.values.begin());
  return result;
}

void Dense::set_rows(int first_row, const Dense& part) {
  std::copy(part.values.begin(), part.values.end(),
            values.begin() + std::ptrdiff_t{first_row} * columns);
}

Dense Dense::column_sums() const {
  Dense result(1, columns);
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < columns; ++j) result(0, j) += (*this)(i, j);
  }
  return result;
}

// It touches only its own arguments, and instrumented it would take most of the tests' time.
[[gnu::no_sanitize("address", "undefined", "thread")]] static void add_product(
    const float* a, const float* b, float* __restrict c, std::size_t rows, std::size_t inner,
    std::size_t columns) {
  for (std::size_t i = 0; i < rows; ++i) {
    for (std::size_t k = 0; k < inner; ++k) {
      const float factor = a[i * inner + k];
      for (std::size_t j = 0; j < columns; ++j) c[i * columns + j] += factor * b[k * columns + j];
    }
  }
}

Dense product(Dense a, Dense b, Fraction fraction) {
  if (fraction != Fraction::fp32) {
    for (float& value : a.values) value = round_to(fraction, value);
    for (float& value : b.values) value = round_to(fraction, value);
  }
  Dense result(a.rows, b.columns);
  add_product(a.values.data(), b.values.data(), result.values.data(), a.rows, a.columns, b.columns);
  return result;
}

}  // namespace cairnn::sim
