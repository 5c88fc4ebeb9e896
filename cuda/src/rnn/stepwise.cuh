#pragma once

// The kernels that take a cell through one time step. A step is too small to fill a GPU, so each
// unit has a thread of its own, unless the equations span a row.

#include "kernels/block_sums.cuh"
#include "rnn/cells/unit.cuh"

namespace cairnn::cuda {

struct ValuesInMemory {
  __device__ float& slot(int k) const { return in(sweep.slots, row())[k * sweep.hidden]; }
  __device__ float& h() const { return *in(sweep.h, row()); }
  __device__ float& c() const { return *in(sweep.c, row()); }
  __device__ float& dh() const { return *in(sweep.dh, stream); }
  __device__ float& dc() const { return *in(sweep.dc, stream); }
  __device__ float h_before() const { return *in(sweep.h_before, row()); }
  __device__ float c_before() const { return *in(sweep.c_before, row()); }
  __device__ float dy() const { return sweep.dy.columns > 0 ? *in(sweep.dy, row()) : 0; }
  __device__ bool is_padding() const {
    return sweep.lengths != nullptr && time >= sweep.lengths[stream];
  }
  __device__ float bias_ih(int gate) const { return sweep.bias_ih[gate * sweep.hidden + column]; }
  __device__ float bias_hh(int gate) const { return sweep.bias_hh[gate * sweep.hidden + column]; }
  __device__ float vector(int which, int part) const {
    return sweep.vectors[which][part * sweep.hidden + column];
  }
  __device__ static float sigmoid(float x) { return cuda::sigmoid(x); }

  __device__ std::int64_t row() const { return time * sweep.streams + stream; }
  __device__ float* in(const Matrix& matrix, std::int64_t at) const {
    return matrix.data + at * matrix.stride + column;
  }

  const Sweep& sweep;
  std::int64_t time, stream, column;
};

/// If the equations span a row, a block takes one. If not, the grid takes all the step's rows as
/// one.
template <int kGates, bool kSpansRow>
struct RowInMemory {
  template <class Body>
  __device__ void for_units(Body body) const {
    const auto visit = [&](std::int64_t stream, std::int64_t column) {
      Unit<kGates, ValuesInMemory> unit{{sweep, time, stream, column}};
      body(unit);
    };
    if constexpr (kSpansRow) {
      for (std::int64_t j = threadIdx.x; j < sweep.hidden; j += kBlock) visit(blockIdx.x, j);
    } else {
      for_each_element(sweep.streams, sweep.hidden, visit);
    }
  }
  template <int kCount>
  __device__ void sum(float (&values)[kCount], float factor) const {
    sum_over_block(values, factor);
  }
  __device__ std::int64_t hidden() const { return sweep.hidden; }

  const Sweep& sweep;
  std::int64_t time;
};

template <int kGates, class Equations, bool kForward>
__global__ void step_kernel(const __grid_constant__ Sweep sweep, std::int64_t time) {
  const RowInMemory<kGates, Equations::kSpansRow> row{sweep, time};
  apply_to_row<Equations, kForward>(row);
}

template <int kGates, class Equations, bool kForward>
void run_step(CudaStream& stream, const Sweep& sweep, std::int64_t time) {
  const unsigned blocks = Equations::kSpansRow ? static_cast<unsigned>(sweep.streams)
                                               : blocks_for(sweep.streams * sweep.hidden);
  run(stream, step_kernel<kGates, Equations, kForward>, blocks, sweep, time);
}

}  // namespace cairnn::cuda
