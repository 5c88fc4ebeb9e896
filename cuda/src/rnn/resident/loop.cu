// The time loop as one launch each way. The weights are packed once an update, into the order in
// which a block's threads take them.

#include <limits>

#include "cairnn/core/error.h"
#include "kernels/common.cuh"
#include "rnn/cells.h"
#include "rnn/matrix_pool.h"
#include "rnn/resident/layout.h"
#include "rnn/time_loop.h"

namespace cairnn::cuda {
namespace {

/// Element (i, k) of the matrix is from[i * row_stride + k * column_stride].
struct Packing {
  const float* from;
  std::int64_t rows, columns, row_stride, column_stride;
  TiledMatrix to;
  std::int64_t tile_columns = 0;
};

struct Packings {
  Packing each[2 * (kMostStages + 1)];
};

__global__ void pack_tiles_kernel(const __grid_constant__ Packings all) {
  const Packing& job = all.each[blockIdx.y];
  const int index = static_cast<int>(first_index());
  if (index >= job.tile_columns) return;
  const int of_thread = job.to.tiles * kTileSide, run_of_warp = index / kWarp;
  const int owner = run_of_warp / of_thread * kWarp + lane();
  const int row = owner % job.to.groups * kTileSide;
  const int column = owner / job.to.groups * of_thread + run_of_warp % of_thread;
  Pack<kTileSide> values{};
  for (int i = 0; i < kTileSide; ++i) {
    if (row + i >= job.rows || column >= job.columns) continue;
    values.at[i] = job.from[(row + i) * job.row_stride + column * job.column_stride];
  }
  store(job.to.packed + std::int64_t{index} * kTileSide, values);
}

std::int64_t tile_columns_of(const TiledMatrix& matrix) {
  return std::int64_t{threads_of(matrix)} * matrix.tiles * kTileSide;
}

std::size_t shared_bytes_of(const ResidentLayout& layout) {
  return layout.shared_floats * sizeof(float);
}

template <class Test>
bool holds_each_way(const RnnSpec& layer, Test test) {
  const CellKernels cell = gpu_cell(layer.cell).kernels();
  return test(lay_out(layer, cell, Way::forward)) &&
         (!layer.training || test(lay_out(layer, cell, Way::backward)));
}

class ResidentLoop final : public TimeLoop {
 public:
  ResidentLoop(Context& context, RnnSpec layer) : context_(context), spec_(std::move(layer)) {
    forward_ = prepare(cell_.resident.forward, Way::forward);
    if (spec_.training) backward_ = prepare(cell_.resident.backward, Way::backward);
  }

  void set_weights(const RnnWeights& weights) override {
    Packings all{};
    unsigned count = 0;
    std::int64_t most = 0;
    const auto add = [&](const Matrix& from, const TiledMatrix& plain, const TiledMatrix& turned) {
      for (const Packing& job :
           {Packing{from.data, from.rows, from.columns, from.stride, 1, plain},
            Packing{from.data, from.columns, from.rows, 1, from.stride, turned}}) {
        if (job.to.tiles == 0) continue;
        all.each[count] = job;
        most = std::max(most, all.each[count++].tile_columns = tile_columns_of(job.to));
      }
    };
    for (std::size_t i = 0; i < cell_.stages.size(); ++i) {
      add(rows_of(cell_.stages[i], spec_.hidden_size, weights[kWeightHh]), forward_.stages[i],
          backward_.stages[i]);
    }
    if (spec_.projection_size > 0)
      add(weights[kWeightHr], forward_.projection, backward_.projection);
    run(context_.stream(), pack_tiles_kernel, dim3(blocks_for(most), count), all);
  }

  void forward(const Sweep& sweep) override { start(cell_.resident.forward, sweep, forward_); }
  void backward(const Sweep& sweep) override { start(cell_.resident.backward, sweep, backward_); }

 private:
  ResidentLayout prepare(ResidentKernels::Kernel kernel, Way way) {
    ResidentLayout layout = lay_out(spec_, cell_, way);
    const auto make_room = [&](TiledMatrix& matrix) {
      if (matrix.tiles > 0) matrix.packed = pool_.zeros(tile_columns_of(matrix), kTileSide).data;
    };
    for (TiledMatrix& matrix : layout.stages) make_room(matrix);
    make_room(layout.projection);
    // Past 48 KiB a kernel must ask. All plans share it, so it asks for all that any could need.
    // That leaves no static shared memory, which compiled_kernels.cmake checks.
    context_.gpu().bind();
    check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                               cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(chip_.sharedMemPerBlockOptin)),
          "asking for shared memory");
    return layout;
  }

  void start(ResidentKernels::Kernel kernel, const Sweep& sweep, const ResidentLayout& layout) {
    // No more blocks than run at once, since each further one would load the weights again.
    const std::int64_t at_once =
        std::int64_t{chip_.multiProcessorCount} *
        (chip_.regsPerMultiprocessor / kRegistersOfAThread / layout.threads);
    cudaLaunchConfig_t config{};
    config.gridDim = static_cast<unsigned>(std::min(sweep.streams, at_once));
    config.blockDim = static_cast<unsigned>(layout.threads);
    config.dynamicSmemBytes = shared_bytes_of(layout);
    config.stream = context_.stream().handle();
    check(cudaLaunchKernelEx(&config, kernel, sweep, layout), "starting a resident kernel");
  }

  Context& context_;
  const cudaDeviceProp& chip_ = context_.gpu().properties();
  RnnSpec spec_;
  CellKernels cell_ = gpu_cell(spec_.cell).kernels();
  MatrixPool pool_{context_};
  ResidentLayout forward_, backward_;
};

}  // namespace

bool can_be_resident(const RnnSpec& layer) {
  // The kernels index in 32 bits.
  const std::int64_t values =
      layer.steps * layer.streams * gpu_cell(layer.cell).kernels().slots * layer.hidden_size;
  return values > 0 && values <= std::numeric_limits<int>::max() &&
         holds_each_way(layer, [](const ResidentLayout& layout) {
           return layout.threads <= kMostResidentThreads;
         });
}

bool fits_on(const Gpu& gpu, const RnnSpec& layer) {
  const cudaDeviceProp& chip = gpu.properties();
  return holds_each_way(layer, [&](const ResidentLayout& layout) {
    return layout.threads * kRegistersOfAThread <= chip.regsPerBlock &&
           shared_bytes_of(layout) <= chip.sharedMemPerBlockOptin;
  });
}

std::unique_ptr<TimeLoop> make_resident_loop(Context& context, const RnnSpec& layer) {
  if (!fits_on(context.gpu(), layer)) {
    throw DeviceError("the recurrent weights do not fit a multiprocessor of this GPU");
  }
  return std::make_unique<ResidentLoop>(context, layer);
}

}  // namespace cairnn::cuda
