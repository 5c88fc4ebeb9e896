#include "kernels/common.cuh"
#include "kernels/sequences.h"

namespace cairnn::cuda {
namespace {

__global__ void arrange_lengths_kernel(Arrangement where, const int* given, int* lengths) {
  for (std::int64_t i = first_index(); i < where.streams; i += index_stride()) {
    const int most = i < where.call_streams ? static_cast<int>(where.call_steps) : 0;
    lengths[i] =
        most > 0 && given != nullptr && given[i] < most ? (given[i] < 0 ? 0 : given[i]) : most;
  }
}

/// The step that stands for `step` on the other side, or -1 for padding.
__device__ std::int64_t opposite_step(const Arrangement& where, const Cursor& at, int shift) {
  const int length = where.lengths[at.column];
  const std::int64_t step = where.reverse ? length - 1 - at.row + shift : at.row;
  return at.row < length && step < length ? step : -1;
}

__global__ void gather_steps_kernel(Arrangement where, Matrix from, float* to, int shift) {
  for_each_element(
      where.steps * where.streams, from.columns, [&](std::int64_t row, std::int64_t column) {
        const Cursor at = locate(row, where.streams);
        const std::int64_t step = opposite_step(where, at, shift);
        to[row * from.columns + column] =
            step < 0 ? 0
                     : from.data[(step * where.call_streams + at.column) * from.stride + column];
      });
}

__global__ void scatter_steps_kernel(Arrangement where, const float* from, Write mode, Matrix to) {
  for_each_element(to.rows, to.columns, [&](std::int64_t row, std::int64_t column) {
    const Cursor at = locate(row, where.call_streams);
    const std::int64_t step = opposite_step(where, at, 0);
    const float value =
        step < 0 ? 0 : from[(step * where.streams + at.column) * to.columns + column];
    float& place = to.data[row * to.stride + column];
    place = mode == Write::add ? place + value : value;
  });
}

__global__ void last_steps_kernel(LastSteps steps, Matrix rows, bool adds_to_steps) {
  for_each_element(rows.rows, rows.columns, [&](std::int64_t stream, std::int64_t column) {
    const std::int64_t last = steps.lengths[stream] - 1;
    const bool exists = last >= 0 || steps.has_start;
    const std::int64_t index = (last * steps.streams + stream) * rows.columns + column;
    float& value = rows.data[stream * rows.stride + column];
    if (!adds_to_steps) {
      value = exists ? steps.sequences[index] : 0;
    } else if (exists) {
      steps.sequences[index] += value;
    }
  });
}

__global__ void reset_rows_kernel(const int* resets, const float* from, Matrix to) {
  for_each_element(to.rows, to.columns, [&](std::int64_t row, std::int64_t column) {
    const std::int64_t index = row * to.stride + column;
    to.data[index] = resets[row] != 0 ? 0 : from[index];
  });
}

__global__ void mark_padding_kernel(const int* lengths, std::int64_t steps, std::int64_t streams,
                                    MatrixView to) {
  for_each_element(steps, streams, [&](std::int64_t step, std::int64_t stream) {
    write(to, step * streams + stream, 0, Pack<1>{{step < lengths[stream] ? 0.0F : 1.0F}});
  });
}

unsigned blocks_over(const Matrix& matrix) { return blocks_for(matrix.rows * matrix.columns); }

Matrix row_for_each(const Tensor& lengths, const Tensor& rows) {
  return rows.view(0, {lengths.elements(), rows.elements() / lengths.elements()});
}

}  // namespace

void arrange_lengths(Context& context, const Arrangement& where, const int* given, int* lengths) {
  run(context.stream(), arrange_lengths_kernel, blocks_for(where.streams), where, given, lengths);
}

void gather_steps(Context& context, const Arrangement& where, const Matrix& from, float* to,
                  int shift) {
  run(context.stream(), gather_steps_kernel, blocks_for(where.steps * where.streams * from.columns),
      where, from, to, shift);
}

void scatter_steps(Context& context, const Arrangement& where, const float* from, Write write,
                   const Matrix& to) {
  run(context.stream(), scatter_steps_kernel, blocks_over(to), where, from, write, to);
}

void copy_last_steps(Context& context, const LastSteps& from, const Matrix& rows) {
  run(context.stream(), last_steps_kernel, blocks_over(rows), from, rows, false);
}

void add_to_last_steps(Context& context, const Matrix& rows, const LastSteps& to) {
  run(context.stream(), last_steps_kernel, blocks_over(rows), to, rows, true);
}

void reset_rows(Context& context, const int* resets, const float* from, const Matrix& to) {
  run(context.stream(), reset_rows_kernel, blocks_over(to), resets, from, to);
}

void mark_padding(Context& context, const Tensor& lengths, std::int64_t steps,
                  const MatrixView& to) {
  run(context.stream(), mark_padding_kernel, blocks_for(steps * lengths.elements()),
      lengths.as<int>(), steps, lengths.elements(), to);
}

void GpuStrided::last_step(const Tensor& lengths, const Tensor& x, const Tensor& y) {
  copy_last_steps(context_, {lengths.as<int>(), x.as(), lengths.elements(), false},
                  row_for_each(lengths, y));
}

void GpuStrided::last_step_backward(const Tensor& lengths, const Tensor& dy, const Tensor& dx) {
  add_to_last_steps(context_, row_for_each(lengths, dy),
                    {lengths.as<int>(), dx.as(), lengths.elements(), false});
}

}  // namespace cairnn::cuda
