#pragma once

#include <cstddef>
#include <vector>

namespace cairnn::sim {

/// The number of a float's 23 fraction bits that a format keeps.
enum class Fraction { bf16 = 7, tf32 = 10, fp32 = 23 };

/// bf16 goes to the nearest value. TF32 is cut short, as tensor cores do with an unconverted float.
float round_to(Fraction fraction, float value);

/// A plain row-major matrix: all the arithmetic that the stand-ins for cuBLAS and cuDNN share.
struct Dense {
  Dense() = default;
  Dense(int row_count, int column_count)
      : rows(row_count), columns(column_count), values(std::size_t{1} * rows * columns) {}

  float& operator()(int row, int column) { return values[std::size_t{1} * row * columns + column]; }
  float operator()(int row, int column) const {
    return values[std::size_t{1} * row * columns + column];
  }

  Dense transposed() const;
  Dense slice(int first_row, int count) const;
  void set_rows(int first_row, const Dense& part);
  Dense column_sums() const;

  int rows = 0;
  int columns = 0;
  std::vector<float> values;
};

/// The factors are rounded to `fraction`, and the sums are not.
Dense product(Dense a, Dense b, Fraction fraction);

}  // namespace cairnn::sim
