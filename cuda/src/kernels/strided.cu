#include "kernels/common.cuh"

namespace cairnn::cuda {
namespace {

/// An element's place on each axis. The loops over it unroll, so it stays in registers.
struct Place {
  std::int64_t at[View::kAxes];

  __device__ std::int64_t offset_in(const View& view) const {
    std::int64_t offset = 0;
    for (int axis = 0; axis < View::kAxes; ++axis) offset += at[axis] * view.strides[axis];
    return offset;
  }
};

__device__ Place place_of(std::int64_t index, const View& view) {
  Place place{};
  for (int axis = View::kAxes - 1; axis >= 0; --axis) {
    if (view.sizes[axis] == 1) continue;
    const Cursor split = locate(index, view.sizes[axis]);
    place.at[axis] = split.column;
    index = split.row;
  }
  return place;
}

__device__ float clamped(float x, float limit) {
  return x < -limit ? -limit : (x > limit ? limit : x);
}

__device__ float apply_map(Map op, float k, float a, float b) {
  switch (op) {
    case Map::fill:
      return k;
    case Map::copy:
    case Map::from_integer:
      return a;
    case Map::add:
      return a + b;
    case Map::subtract:
      return a - b;
    case Map::multiply:
      return a * b;
    case Map::divide:
      return a / b;
    case Map::divide_or_zero:
      return b == 0 ? 0 : a / b;
    case Map::scale:
      return k * a;
    case Map::keep:
      return b == 0 ? k : a;
    case Map::replace_lowest:
      return a == -HUGE_VALF ? k : a;
    case Map::equal:
      return a == b ? 1 : 0;
    case Map::not_negative:
      return a >= 0 ? 1 : 0;
    case Map::exp:
      return expf(a);
    case Map::exp_difference:
      return a == -HUGE_VALF ? 0 : expf(a - b);
    case Map::log:
      return logf(a);
    case Map::sqrt:
      return sqrtf(a);
    case Map::abs:
      return fabsf(a);
    case Map::softplus:
      return (a < 0 ? 0 : a) + log1pf(expf(-fabsf(a)));
    case Map::huber:
      return clamped(fabsf(a), k) * (fabsf(a) - clamped(fabsf(a), k) / 2);
    case Map::times_sign:
      return b == 0 ? 0 : (b < 0 ? -a : a);
    case Map::times_sigmoid:
      return a * sigmoid(b);
    case Map::times_clamped:
      return a * clamped(b, k);
  }
  return 0;
}

__global__ void map_views_kernel(Map op, float k, View a, View b, View y, std::int64_t count) {
  for (std::int64_t i = first_index(); i < count; i += index_stride()) {
    const Place place = place_of(i, y);
    float first = 0;
    if (op == Map::from_integer) {
      first = static_cast<float>(reinterpret_cast<const int*>(a.data)[place.offset_in(a)]);
    } else if (a.data != nullptr) {
      first = a.data[place.offset_in(a)];
    }
    const float second = b.data != nullptr ? b.data[place.offset_in(b)] : 0;
    y.data[place.offset_in(y)] = apply_map(op, k, first, second);
  }
}

/// `reduced` is x over just the axes that go, from the first element of an output.
struct ReductionPlan {
  Reduction op;
  View x, reduced, y;
  std::int64_t outputs, terms;

  __device__ float neutral() const { return op == Reduction::sum ? 0 : -HUGE_VALF; }
  __device__ float combine(float a, float b) const {
    if (op == Reduction::sum) return a + b;
    return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression): it keeps a NaN
  }
  __device__ float over(std::int64_t output, std::int64_t first, std::int64_t stride) const {
    const float* start = x.data + place_of(output, y).offset_in(x);
    float result = neutral();
    for (std::int64_t i = first; i < terms; i += stride) {
      result = combine(result, start[place_of(i, reduced).offset_in(reduced)]);
    }
    return result;
  }
};

__global__ void reduce_by_thread_kernel(ReductionPlan plan) {
  for (std::int64_t i = first_index(); i < plan.outputs; i += index_stride()) {
    plan.y.data[place_of(i, plan.y).offset_in(plan.y)] = plan.over(i, 0, 1);
  }
}

// Each output has `parts` warps, whose results lie side by side in `partial` if there are several.
__global__ void reduce_by_warp_kernel(ReductionPlan plan, std::int64_t parts, float* partial) {
  for (std::int64_t i = first_index() / kWarp; i < plan.outputs * parts;
       i += index_stride() / kWarp) {
    const Cursor mine = locate(i, parts);
    float result = plan.over(mine.row, mine.column * kWarp + lane(), parts * kWarp);
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      result = plan.combine(result, __shfl_xor_sync(kWholeWarp, result, distance));
    }
    if (lane() != 0) continue;
    (parts > 1 ? partial[i] : plan.y.data[place_of(i, plan.y).offset_in(plan.y)]) = result;
  }
}

__global__ void fill_padding_kernel(Padding padding, float value, View x, std::int64_t count) {
  for (std::int64_t i = first_index(); i < count; i += index_stride()) {
    const Place place = place_of(i, x);
    std::int64_t stream = 0;
    for (int axis = 0; axis < View::kAxes; ++axis) {
      stream += axis == padding.stream_axis ? place.at[axis] : 0;
    }
    bool is_padding = padding.streams != nullptr && stream >= *padding.streams;
    for (int axis = 0; axis < View::kAxes; ++axis) {
      is_padding |=
          padding.lengths[axis] != nullptr && place.at[axis] >= padding.lengths[axis][stream];
    }
    if (is_padding) x.data[place.offset_in(x)] = value;
  }
}

__global__ void cut_lengths_kernel(const int* a, const int* b, int skipped, int most, int* y,
                                   std::int64_t count) {
  for (std::int64_t i = first_index(); i < count; i += index_stride()) {
    const int left = (a[i] < b[i] ? a[i] : b[i]) - skipped;
    y[i] = left < 0 ? 0 : (left > most ? most : left);
  }
}

}  // namespace

void GpuStrided::map(Map op, float k, const View& a, const View& b, const View& y) {
  run(context_.stream(), map_views_kernel, blocks_for(y.elements()), op, k, a, b, y, y.elements());
}

void GpuStrided::reduce(Reduction op, const View& x, const View& y) {
  constexpr std::int64_t kTermsOfAThread = 32, kThreadsOfAChip = 16 * 1024, kMostParts = 256;
  ReductionPlan plan{op, x, x, y, y.elements(), 0};
  for (int axis = 0; axis < View::kAxes; ++axis) {
    if (y.sizes[axis] != 1) plan.reduced.sizes[axis] = 1;
  }
  plan.terms = plan.reduced.elements();
  if (plan.terms <= kTermsOfAThread || plan.outputs >= kThreadsOfAChip) {
    return run(context_.stream(), reduce_by_thread_kernel, blocks_for(plan.outputs), plan);
  }
  const std::int64_t parts = std::min(divide_up(plan.terms, kWarp * kTermsOfAThread), kMostParts);
  float* partial = parts > 1 ? context_.scratch<float>(plan.outputs * parts) : nullptr;
  run(context_.stream(), reduce_by_warp_kernel, blocks_for(plan.outputs * parts, kWarpsPerBlock),
      plan, parts, partial);
  if (parts == 1) return;
  ReductionPlan rest{op, {partial},    {partial, {1, 1, 1, parts}, {0, 0, 0, 1}},
                     y,  plan.outputs, parts};
  for (std::int64_t axis = View::kAxes - 1, stride = parts; axis >= 0; stride *= y.sizes[axis--]) {
    rest.x.strides[axis] = stride;
  }
  run(context_.stream(), reduce_by_warp_kernel, blocks_for(plan.outputs, kWarpsPerBlock), rest,
      std::int64_t{1}, partial);
}

void GpuStrided::fill_padding(const Padding& padding, float value, const View& x) {
  run(context_.stream(), fill_padding_kernel, blocks_for(x.elements()), padding, value, x,
      x.elements());
}

void GpuStrided::cut_lengths(const Tensor& a, const Tensor& b, std::int32_t skipped,
                             std::int32_t most, const Tensor& y) {
  run(context_.stream(), cut_lengths_kernel, blocks_for(y.elements()), a.as<int>(), b.as<int>(),
      skipped, most, y.as<int>(), y.elements());
}

}  // namespace cairnn::cuda
