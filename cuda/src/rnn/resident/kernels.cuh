#pragma once

// The kernels that take a cell through all its time steps. Sequences do not depend on each other,
// so a block has a copy of the recurrent weights and takes whole sequences, one after another, and
// no block waits for another.
//
// In a step all threads multiply, and then thread j runs the equations of unit j. Its values stay
// in registers. At the start of a product it writes the last step's to global memory and asks for
// the next step's, which arrive while the product runs.
//
// Invariant: in global memory a thread touches only its own unit, and the kernels leave there what
// the stepwise ones would, as far as anything outside the time loop reads it.

#include "rnn/cells/unit.cuh"
#include "rnn/resident/product.cuh"

namespace cairnn::cuda {

constexpr int values_in_vectors(Cell cell, std::size_t vectors) {
  int count = 0;
  for (std::size_t k = 0; k < vectors && k < describe(cell).vectors.size(); ++k) {
    count += static_cast<int>(describe(cell).vectors[k].per_unit);
  }
  return count;
}

/// What the kernels need to know of a cell when they are compiled.
template <Cell kCell, int kSlotCount, int kHeldTiles>
struct ResidentCell {
  static constexpr int kGates = static_cast<int>(describe(kCell).gates), kSlots = kSlotCount;
  static constexpr bool kHasC = describe(kCell).has_cell_state;

  /// A unit's constants are its two biases for each gate, and then its share of each vector.
  template <std::size_t kVector>
  static constexpr int kStart = 2 * kGates + values_in_vectors(kCell, kVector);
  __device__ static constexpr int vector_start(int which) {
    static_assert(kMostCellVectors == 4);
    constexpr int kStarts[] = {kStart<0>, kStart<1>, kStart<2>, kStart<3>, kStart<4>};
    return kStarts[which];
  }
  /// An odd number puts the units of a warp in different banks.
  static constexpr int kConstants = kStart<kMostCellVectors> | 1;

  template <class Equations>
  using MatrixOf = ResidentMatrix<kHeldTiles * Equations::kGates / kGates>;
};

template <class Shape>
struct ValuesInRegisters {
  __device__ float& slot(int k) { return slots[k]; }
  __device__ float& h() { return state.h; }
  __device__ float& c() { return state.c; }
  __device__ float& dh() { return dstate.h; }
  __device__ float& dc() { return dstate.c; }
  __device__ float h_before() const { return before.h; }
  __device__ float c_before() const { return before.c; }
  __device__ float dy() const { return from_above; }
  __device__ bool is_padding() const { return step >= length; }
  __device__ float bias_ih(int gate) const { return constants[gate]; }
  __device__ float bias_hh(int gate) const { return constants[Shape::kGates + gate]; }
  __device__ float vector(int which, int part) const {
    return constants[Shape::vector_start(which) + part];
  }
  /// An exact division has a branch, which would keep the gates from being computed side by side.
  /// This one is off by two units in the last place at most.
  __device__ static float sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }

  struct Pair {
    float h, c;
  };
  float* constants;  ///< in shared memory
  float slots[Shape::kSlots];
  Pair before, state, dstate;
  float from_above;
  int step, length;
};

/// The sequence that a block is at.
template <class Shape>
class ResidentRow {
 public:
  __device__ ResidentRow(const Sweep& sweep, const ResidentLayout& layout) : sweep_(sweep) {
    // The sums of warps that have no units stay 0.
    for (int i = thread(); i < kRowSumFloats; i += layout.threads) shared_at(0)[i] = 0;
    if (!has_unit()) return;
    float* to = unit.constants = shared_at(layout.constants_at) + thread() * Shape::kConstants;
    const auto keep = [&](const float* from, int parts) {
      for (int part = 0; part < parts; ++part) *to++ = from[part * hidden() + thread()];
    };
    keep(sweep.bias_ih, Shape::kGates);
    keep(sweep.bias_hh, Shape::kGates);
    CAIRNN_UNROLL
    for (int k = 0; k < static_cast<int>(kMostCellVectors); ++k) {
      keep(sweep.vectors[k], Shape::vector_start(k + 1) - Shape::vector_start(k));
    }
  }

  template <class Body>
  __device__ void for_units(Body body) {
    if (has_unit()) body(unit);
  }
  /// Two places take turns, so one barrier is enough: a thread writes to a place again only after
  /// the next sum's barrier, which all reach after they have read it.
  template <int kCount>
  __device__ void sum(float (&values)[kCount], float factor) {
    constexpr int kWarps = kMostResidentThreads / kWarp;
    static_assert(kCount * kWarps <= kRowSumFloats / 2);
    float* of_warps = shared_at(0) + (sums_made_++ % 2) * (kRowSumFloats / 2);
    if (warp() * kWarp < hidden()) {
      for (float& value : values) value = warp_sum(value);
      for (int k = 0; k < kCount; ++k) {
        if (lane() == 0) of_warps[k * kWarps + warp()] = values[k];
      }
    }
    __syncthreads();  // the warps' sums are whole
    for (int k = 0; k < kCount; ++k) {
      float total = 0;
      for (int first = 0; first < kWarps; first += kWide) {
        const Pack<kWide> some = load<kWide>(of_warps + k * kWarps + first);
        total += (some.at[0] + some.at[1]) + (some.at[2] + some.at[3]);
      }
      values[k] = total * factor;
    }
  }
  __device__ int hidden() const { return static_cast<int>(sweep_.hidden); }

  __device__ bool has_unit() const { return thread() < hidden(); }
  /// Under a projection, h is narrower than the layer.
  __device__ bool has_h() const { return thread() < static_cast<int>(sweep_.h.columns); }
  __device__ bool projects() const { return Shape::kHasC && sweep_.unprojected.columns > 0; }

  __device__ void start(int stream) {
    unit.length = sweep_.lengths != nullptr ? sweep_.lengths[stream] : steps();
  }
  __device__ int steps() const { return static_cast<int>(sweep_.steps); }
  __device__ int reset_at(int row) const {
    return sweep_.resets != nullptr ? sweep_.resets[row] : 0;
  }
  /// This thread's value in a row of a matrix, or in one of that row's slots. An index of 32 bits
  /// takes a third of the instructions.
  __device__ static float& in(const Matrix& matrix, int row, int first_column = 0) {
    return matrix.data[static_cast<unsigned>(row * static_cast<int>(matrix.stride) + first_column +
                                             thread())];
  }
  __device__ float& slot_in(int row, int k) const { return in(sweep_.slots, row, k * hidden()); }

  Unit<Shape::kGates, ValuesInRegisters<Shape>> unit{};

 private:
  const Sweep& sweep_;
  unsigned sums_made_ = 0;
};

/// A stage's matrix, and those of the stages after it.
template <class Shape, class... Stages>
struct ResidentStages {
  __device__ ResidentStages(const TiledMatrix*, const ResidentLayout&) {}
  __device__ void forward(ResidentRow<Shape>&) const {}
  __device__ void backward(ResidentRow<Shape>&) const {}
  __device__ static constexpr bool is_operand(int) { return false; }
};

template <class Shape, class Equations, class... Later>
struct ResidentStages<Shape, Equations, Later...> {
  static constexpr int kFirstProduct = Shape::kGates + Equations::kFirstGate;

  __device__ ResidentStages(const TiledMatrix* tiled, const ResidentLayout& layout)
      : matrix(*tiled, layout), later(tiled + 1, layout) {}

  /// From the product to the slots.
  __device__ void take_products(ResidentRow<Shape>& row, bool as_zeros) const {
    row.for_units([&](auto& unit) {
      float products[Equations::kGates];
      matrix.read_rows(thread(), row.hidden(), products);
      for (int k = 0; k < Equations::kGates; ++k) {
        unit.slot(kFirstProduct + k) = as_zeros ? 0 : products[k];
      }
    });
  }
  /// From the slots to the transposed matrix's vector.
  __device__ void give_gradients(ResidentRow<Shape>& row) const {
    row.for_units([&](auto& unit) {
      for (int k = 0; k < Equations::kGates; ++k) {
        matrix.operand(k * row.hidden() + thread()) = unit.slot(kFirstProduct + k);
      }
    });
  }

  // These run the stages whose operand is a slot. The kernels run the first, whose operand is h.
  __device__ void forward(ResidentRow<Shape>& row) const {
    if (row.has_unit()) matrix.operand(thread()) = row.unit.slot(Equations::kOperand);
    matrix.multiply([] {});
    take_products(row, /*as_zeros=*/false);
    apply_to_row<Equations, true>(row);
    later.forward(row);
  }
  __device__ void backward(ResidentRow<Shape>& row) const {
    later.backward(row);
    apply_to_row<Equations, false>(row);
    give_gradients(row);
    matrix.multiply([] {});
    if (row.has_unit()) row.unit.slot(Equations::kOperand + 1) = matrix.row(thread());
  }
  __device__ static constexpr bool is_operand(int slot) {
    return slot == Equations::kOperand || decltype(later)::is_operand(slot);
  }

  typename Shape::template MatrixOf<Equations> matrix;
  ResidentStages<Shape, Later...> later;
};

template <class Shape, class First, class... Later>
__global__ void __launch_bounds__(kMostResidentThreads, 1)
    resident_forward_kernel(const __grid_constant__ Sweep sweep,
                            const __grid_constant__ ResidentLayout layout) {
  const ResidentStages<Shape, First, Later...> stages(layout.stages, layout);
  const ResidentMatrix<0> projection(layout.projection, layout);
  ResidentRow<Shape> row(sweep, layout);
  auto& unit = row.unit;
  __syncthreads();  // the vectors are zero

  const auto keep = [&](int at) {
    if (!row.has_unit()) return;
    if (row.has_h()) row.in(sweep.h, at) = unit.h();
    if (Shape::kHasC) row.in(sweep.c, at) = unit.c();
    if (layout.trains == 0) return;
    CAIRNN_UNROLL
    for (int k = Shape::kGates; k < Shape::kSlots; ++k) {
      if (k < 2 * Shape::kGates || stages.is_operand(k)) row.slot_in(at, k) = unit.slot(k);
    }
    if (sweep.resets == nullptr) return;
    if (row.has_h()) row.in(sweep.h_before, at) = unit.h_before();
    if (Shape::kHasC) row.in(sweep.c_before, at) = unit.c_before();
  };

  const int streams = static_cast<int>(sweep.streams);
  for (int stream = static_cast<int>(blockIdx.x); stream < streams;
       stream += static_cast<int>(gridDim.x)) {
    row.start(stream);
    if (row.has_h()) unit.h() = row.in(sweep.initial_h, stream);
    if (Shape::kHasC && row.has_unit()) unit.c() = row.in(sweep.initial_c, stream);
    for (unit.step = 0; unit.step != row.steps(); ++unit.step) {
      const int at = unit.step * streams + stream;
      int reset = 0;
      if (row.has_h()) stages.matrix.operand(thread()) = unit.h();
      stages.matrix.multiply([&] {
        reset = row.reset_at(at);
        if (!row.has_unit()) return;
        for (int k = 0; k < Shape::kGates; ++k) unit.slot(k) = row.slot_in(at, k);
        if (unit.step > 0) keep(at - streams);
      });

      // A reset zeroes the product and not the vector, so its flag too has the product's time to
      // come.
      stages.take_products(row, reset != 0);
      unit.before = {reset != 0 ? 0 : unit.h(), reset != 0 ? 0 : unit.c()};
      apply_to_row<First, true>(row);
      stages.later.forward(row);
      if (!row.projects()) continue;

      if (row.has_unit()) projection.operand(thread()) = unit.h();
      projection.multiply([&] {
        if (row.has_unit()) row.in(sweep.unprojected, at) = unit.h();
      });
      if (row.has_h()) unit.h() = projection.row(thread());
    }
    keep((row.steps() - 1) * streams + stream);
  }
}

template <class Shape, class First, class... Later>
__global__ void __launch_bounds__(kMostResidentThreads, 1)
    resident_backward_kernel(const __grid_constant__ Sweep sweep,
                             const __grid_constant__ ResidentLayout layout) {
  const ResidentStages<Shape, First, Later...> stages(layout.stages, layout);
  const ResidentMatrix<0> projection(layout.projection, layout);
  ResidentRow<Shape> row(sweep, layout);
  auto& unit = row.unit;
  __syncthreads();  // the vectors are zero

  // The compiler drops the reads that a cell has no use for.
  const auto fetch = [&](int at) {
    if (!row.has_unit()) return;
    for (int k = 0; k < 2 * Shape::kGates; ++k) unit.slot(k) = row.slot_in(at, k);
    if (Shape::kHasC) {
      unit.before.c = row.in(sweep.c_before, at);
      unit.c() = row.in(sweep.c, at);
    }
    if (!row.has_h()) return;
    unit.before.h = row.in(sweep.h_before, at);
    unit.h() = row.in(sweep.h, at);
    unit.from_above = row.in(sweep.dy, at);
  };

  const int streams = static_cast<int>(sweep.streams);
  for (int stream = static_cast<int>(blockIdx.x); stream < streams;
       stream += static_cast<int>(gridDim.x)) {
    row.start(stream);
    if (row.has_h()) unit.dh() = row.in(sweep.dh, stream);
    if (Shape::kHasC && row.has_unit()) unit.dc() = row.in(sweep.dc, stream);
    fetch((row.steps() - 1) * streams + stream);
    for (unit.step = row.steps() - 1; unit.step >= 0; --unit.step) {
      const int at = unit.step * streams + stream;
      if (row.projects()) {
        const float whole = unit.take_dh();
        if (row.has_h()) projection.operand(thread()) = whole;
        projection.multiply([&] {
          if (row.has_h()) row.in(sweep.dy, at) = whole;
        });
        unit.from_above = 0;
        if (row.has_unit()) unit.dh() = projection.row(thread());
      }
      stages.later.backward(row);
      apply_to_row<First, false>(row);
      stages.give_gradients(row);

      int reset = 0;
      stages.matrix.multiply([&] {
        reset = row.reset_at(at);
        if (!row.has_unit()) return;
        CAIRNN_UNROLL
        for (int k = 0; k < Shape::kSlots; ++k) {
          // The weights' gradient needs an operand as it was, and nothing needs the slot after it.
          const bool stays = stages.is_operand(k) || (k > 0 && stages.is_operand(k - 1));
          if (!stays) row.slot_in(at, k) = unit.slot(k);
        }
        if (unit.step > 0) fetch(at - streams);
      });
      if (row.has_h()) unit.dh() += stages.matrix.row(thread());
      if (reset != 0) unit.dstate = {};
    }
    if (row.has_h()) row.in(sweep.dh, stream) = unit.dh();
    if (Shape::kHasC && row.has_unit()) row.in(sweep.dc, stream) = unit.dc();
  }
}

}  // namespace cairnn::cuda
