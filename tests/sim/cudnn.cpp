// A stand-in for the cuDNN calls that take a handle. Descriptors need no GPU, so they are made and
// checked by the real library.

#include <cudnn.h>

#include <cstring>
#include <map>
#include <tuple>

#include "sim/machine.h"
#include "sim/rnn_layout.h"

namespace cairnn::sim {

constexpr int kScribble = 0xff;

/// Bytes that must stay as the forward pass saw or left them.
struct Sealed {
  Sealed(const void* first, std::size_t bytes)
      : data(first), copy(static_cast<const char*>(first), first == nullptr ? 0 : bytes) {}

  void require_same(const void* given, const char* name) const {
    if (given == data && (copy.empty() || std::memcmp(data, copy.data(), copy.size()) == 0)) return;
    violation(std::string(name) + " changed between cuDNN's forward and backward passes");
  }

  const void* data;
  std::string copy;
};

/// What the real library keeps in the reserve space.
struct TrainingPass {
  std::vector<RnnLayer> layers;
  Sealed x, y, hx, cx, weights, reserve;
  bool has_data_gradients = false;
};

}  // namespace cairnn::sim

struct cudnnContext {
  using Passes = std::map<const void*, cairnn::sim::TrainingPass>;
  cudaStream_t stream = nullptr;
  std::shared_ptr<Passes> passes = std::make_shared<Passes>();  ///< by reserve space
};

namespace cairnn::sim {
namespace {

/// What the three passes have in common.
struct RnnCall {
  RnnCall(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, cudnnRNNDataDescriptor_t x_layout)
      : rnn(descriptor), stream(handle->stream), passes(handle->passes) {
    std::tie(steps, streams) = sequence_shape(x_layout);
  }

  void set_spaces(cudnnForwardMode_t mode, const void* lengths, std::size_t weight_size,
                  const void* weights, std::size_t work_size, void* work_space,
                  std::size_t reserve_size, void* reserve_space) {
    const LockedMachine machine;
    require(lengths == nullptr, "devSeqLengths should be null since cuDNN 8.9.1");
    work_bytes = rnn.work_bytes(mode, steps * streams);
    reserve_bytes = rnn.reserve_bytes(mode, steps * streams);
    require(weight_size >= rnn.weight_bytes() && work_size >= work_bytes &&
                reserve_size >= reserve_bytes,
            "a space for cuDNN is smaller than it asked for this shape and mode");
    machine->memory().require_range(weights, weight_size, "cuDNN's weight space");
    machine->memory().require_range(work_space, work_size, "cuDNN's work space");
    machine->memory().require_range(reserve_space, reserve_size, "cuDNN's reserve space");
    work = work_space;
    reserve = reserve_space;
  }

  bool has_fault(Fault fault) const { return rnn.is_persistent() && settings().fault == fault; }

  cudnnStatus_t submit(const char* name, double duration, std::function<void()> run) const {
    const LockedMachine machine;
    if ((rnn.type == CUDNN_DATA_BFLOAT16 && settings().capability < 80) ||
        (rnn.algorithm == CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H && rnn.hidden > 384)) {
      return CUDNN_STATUS_NOT_SUPPORTED;
    }
    if (has_fault(Fault::no_persistent_capture)) machine->break_captures();
    const cudaError_t status = machine->submit(
        stream, name,
        [space = work, bytes = work_bytes, run = std::move(run)] {
          std::memset(space, kScribble, bytes);
          run();
        },
        duration);
    return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
  }

  TrainingPass& pass() const {
    const auto found = passes->find(reserve);
    require(found != passes->end(), "a backward pass of cuDNN follows no training forward pass");
    found->second.reserve.require_same(reserve, "the reserve space");
    return found->second;
  }

  RnnLayout rnn;
  cudaStream_t stream;
  std::shared_ptr<cudnnContext::Passes> passes;
  int steps = 0;
  int streams = 0;
  void* work = nullptr;
  void* reserve = nullptr;
  std::size_t work_bytes = 0;
  std::size_t reserve_bytes = 0;
};

/// Values, or their gradients.
struct PassTensors {
  Stored x, y, hx, hy, cx, cy;
};

void run_forward(const RnnCall& call, const PassTensors& tensors, const void* weights) {
  const RnnLayout& rnn = call.rnn;
  trace("cudnn " + rnn.description());
  rnn.require_zero_gaps(weights);
  std::vector<RnnLayer> layers;
  Dense sequence = tensors.x.read();
  Dense all_h = tensors.hx.read();
  Dense all_c = tensors.cx.read();
  for (int layer = 0; layer < rnn.layers; ++layer) {
    layers.emplace_back(rnn.cell, rnn.arithmetic(), rnn.read(weights, layer, 0),
                        rnn.read(weights, layer, rnn.gates()), rnn.read_projection(weights, layer));
    Dense h = all_h.slice(layer * call.streams, call.streams);
    Dense c = all_c.slice(layer * call.streams, call.streams);
    sequence = layers.back().forward(sequence, h, c);
    all_h.set_rows(layer * call.streams, h);
    all_c.set_rows(layer * call.streams, c);
  }
  if (call.has_fault(Fault::wrong_persistent) ||
      (settings().fault == Fault::wrong_bf16 && rnn.type == CUDNN_DATA_BFLOAT16)) {
    for (float& value : sequence.values) value *= 1.25F;
  }
  if (call.has_fault(Fault::unsteady_persistent)) {
    static int passes = 0;
    sequence.values[0] += 1e-6F * static_cast<float>(++passes % 7);
  }
  tensors.y.write(sequence);
  tensors.hy.write(all_h);
  tensors.cy.write(all_c);
  if (call.reserve_bytes == 0) return;
  std::memset(call.reserve, kScribble, call.reserve_bytes);
  const auto seal = [](const Stored& stored) { return Sealed(stored.data, stored.bytes()); };
  call.passes->insert_or_assign(
      call.reserve,
      TrainingPass{std::move(layers), seal(tensors.x), seal(tensors.y), seal(tensors.hx),
                   seal(tensors.cx), Sealed(weights, rnn.weight_bytes()),
                   Sealed(call.reserve, call.reserve_bytes)});
}

void run_backward(const RnnCall& call, const PassTensors& gradients,
                  std::vector<RnnLayer>& layers) {
  Dense sequence = gradients.y.read();
  Dense all_h = gradients.hy.read();
  Dense all_c = gradients.cy.read();
  for (int layer = call.rnn.layers - 1; layer >= 0; --layer) {
    Dense h = all_h.slice(layer * call.streams, call.streams);
    Dense c = all_c.slice(layer * call.streams, call.streams);
    sequence = layers[layer].backward(sequence, h, c);
    all_h.set_rows(layer * call.streams, h);
    all_c.set_rows(layer * call.streams, c);
  }
  gradients.x.write(sequence);
  gradients.hx.write(all_h);
  gradients.cx.write(all_c);
}

cudnnStatus_t describe_gate(cudnnTensorDescriptor_t descriptor, cudnnDataType_t type, int rows,
                            int columns) {
  if (descriptor == nullptr) return CUDNN_STATUS_SUCCESS;
  const int sizes[] = {1, rows, columns};
  const int strides[] = {rows * columns, columns, 1};
  return cudnnSetTensorNdDescriptor(descriptor, type, 3, sizes, strides);
}

}  // namespace
}  // namespace cairnn::sim

using cairnn::sim::require;
using cairnn::sim::RnnCall;
using cairnn::sim::RnnLayout;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t /*dropoutDesc*/,
                                        cudnnHandle_t /*handle*/, float dropout, void* states,
                                        size_t /*stateSizeInBytes*/, unsigned long long /*seed*/) {
  require(dropout == 0 && states == nullptr, "cuDNN's own dropout is not simulated");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t rnnDesc,
                                         size_t* weightSpaceSize) {
  *weightSpaceSize = RnnLayout(rnnDesc).weight_bytes();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                        cudnnForwardMode_t fwdMode, cudnnRNNDataDescriptor_t xDesc,
                                        size_t* workSpaceSize, size_t* reserveSpaceSize) {
  const RnnCall call(handle, rnnDesc, xDesc);
  *workSpaceSize = call.rnn.work_bytes(fwdMode, call.steps * call.streams);
  *reserveSpaceSize = call.rnn.reserve_bytes(fwdMode, call.steps * call.streams);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t rnnDesc,
                                      int32_t pseudoLayer, size_t weightSpaceSize,
                                      const void* weightSpace, int32_t linLayerID,
                                      cudnnTensorDescriptor_t mDesc, void** mAddr,
                                      cudnnTensorDescriptor_t bDesc, void** bAddr) {
  const RnnLayout rnn(rnnDesc);
  if (pseudoLayer < 0 || pseudoLayer >= rnn.layers || linLayerID < 0 || linLayerID >= rnn.ids() ||
      weightSpaceSize < rnn.weight_bytes()) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  const auto matrix = rnn.matrix(weightSpace, pseudoLayer, linLayerID);
  *mAddr = const_cast<void*>(matrix.data);
  *bAddr = linLayerID < 2 * rnn.gates()
               ? const_cast<void*>(rnn.bias(weightSpace, pseudoLayer, linLayerID).data)
               : nullptr;
  const cudnnStatus_t status =
      cairnn::sim::describe_gate(mDesc, rnn.type, matrix.rows, matrix.columns);
  return status != CUDNN_STATUS_SUCCESS
             ? status
             : cairnn::sim::describe_gate(bDesc, rnn.type, rnn.hidden, 1);
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                              cudnnForwardMode_t fwdMode, const int32_t devSeqLengths[],
                              cudnnRNNDataDescriptor_t xDesc, const void* x,
                              cudnnRNNDataDescriptor_t yDesc, void* y,
                              cudnnTensorDescriptor_t hDesc, const void* hx, void* hy,
                              cudnnTensorDescriptor_t cDesc, const void* cx, void* cy,
                              size_t weightSpaceSize, const void* weightSpace, size_t workSpaceSize,
                              void* workSpace, size_t reserveSpaceSize, void* reserveSpace) {
  RnnCall call(handle, rnnDesc, xDesc);
  call.set_spaces(fwdMode, devSeqLengths, weightSpaceSize, weightSpace, workSpaceSize, workSpace,
                  reserveSpaceSize, reserveSpace);
  require(cairnn::sim::sequence_shape(yDesc) == std::pair(call.steps, call.streams),
          "x and y differ in shape");
  require((hx == nullptr || hx != hy) && (cx == nullptr || cx != cy),
          "cuDNN's initial and final states are one buffer");
  const RnnLayout& rnn = call.rnn;
  const cairnn::sim::PassTensors tensors{rnn.sequence(xDesc, rnn.input, x),
                                         rnn.sequence(yDesc, rnn.output, y),
                                         rnn.state(hDesc, call.streams, rnn.output, hx),
                                         rnn.state(hDesc, call.streams, rnn.output, hy),
                                         rnn.state(cDesc, call.streams, rnn.hidden, cx),
                                         rnn.state(cDesc, call.streams, rnn.hidden, cy)};
  return call.submit("rnn_forward", rnn.duration(call.steps),
                     [=] { run_forward(call, tensors, weightSpace); });
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                      const int32_t devSeqLengths[], cudnnRNNDataDescriptor_t yDesc,
                                      const void* y, const void* dy, cudnnRNNDataDescriptor_t xDesc,
                                      void* dx, cudnnTensorDescriptor_t hDesc, const void* hx,
                                      const void* dhy, void* dhx, cudnnTensorDescriptor_t cDesc,
                                      const void* cx, const void* dcy, void* dcx,
                                      size_t weightSpaceSize, const void* weightSpace,
                                      size_t workSpaceSize, void* workSpace,
                                      size_t reserveSpaceSize, void* reserveSpace) {
  RnnCall call(handle, rnnDesc, xDesc);
  call.set_spaces(CUDNN_FWD_MODE_TRAINING, devSeqLengths, weightSpaceSize, weightSpace,
                  workSpaceSize, workSpace, reserveSpaceSize, reserveSpace);
  require((dhx == nullptr || dhx != dhy) && (dcx == nullptr || dcx != dcy),
          "the gradients of cuDNN's initial and final states are one buffer");
  if (call.has_fault(cairnn::sim::Fault::no_persistent)) return CUDNN_STATUS_NOT_SUPPORTED;
  call.rnn.state(hDesc, call.streams, call.rnn.output, hx);
  call.rnn.state(cDesc, call.streams, call.rnn.hidden, cx);
  const cairnn::sim::PassTensors gradients{
      call.rnn.sequence(xDesc, call.rnn.input, dx),
      call.rnn.sequence(yDesc, call.rnn.output, dy),
      call.rnn.state(hDesc, call.streams, call.rnn.output, dhx),
      call.rnn.state(hDesc, call.streams, call.rnn.output, dhy),
      call.rnn.state(cDesc, call.streams, call.rnn.hidden, dcx),
      call.rnn.state(cDesc, call.streams, call.rnn.hidden, dcy)};
  return call.submit("rnn_backward_data", call.rnn.duration(call.steps), [=] {
    auto& pass = call.pass();
    require(!std::exchange(pass.has_data_gradients, true),
            "cudnnRNNBackwardData_v8 ran twice after one forward pass");
    pass.y.require_same(y, "y");
    pass.hx.require_same(hx, "hx");
    pass.cx.require_same(cx, "cx");
    pass.weights.require_same(weightSpace, "the weight space");
    run_backward(call, gradients, pass.layers);
  });
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                                         cudnnWgradMode_t addGrad, const int32_t devSeqLengths[],
                                         cudnnRNNDataDescriptor_t xDesc, const void* x,
                                         cudnnTensorDescriptor_t hDesc, const void* hx,
                                         cudnnRNNDataDescriptor_t yDesc, const void* y,
                                         size_t weightSpaceSize, void* dweightSpace,
                                         size_t workSpaceSize, void* workSpace,
                                         size_t reserveSpaceSize, void* reserveSpace) {
  if (addGrad != CUDNN_WGRAD_MODE_ADD) return CUDNN_STATUS_NOT_SUPPORTED;
  RnnCall call(handle, rnnDesc, xDesc);
  call.set_spaces(CUDNN_FWD_MODE_TRAINING, devSeqLengths, weightSpaceSize, dweightSpace,
                  workSpaceSize, workSpace, reserveSpaceSize, reserveSpace);
  call.rnn.sequence(xDesc, call.rnn.input, x);
  call.rnn.sequence(yDesc, call.rnn.output, y);
  call.rnn.state(hDesc, call.streams, call.rnn.output, hx);
  return call.submit("rnn_backward_weights", 2.0 * call.rnn.layers, [=] {
    const auto& pass = call.pass();
    require(pass.has_data_gradients, "cudnnRNNBackwardWeights_v8 ran before the data's pass");
    pass.x.require_same(x, "x");
    pass.y.require_same(y, "y");
    pass.hx.require_same(hx, "hx");
    for (int layer = 0; layer < call.rnn.layers; ++layer) {
      call.rnn.add(dweightSpace, layer, 0, pass.layers[layer].input_gradient());
      call.rnn.add(dweightSpace, layer, call.rnn.gates(), pass.layers[layer].recurrent_gradient());
      if (!call.rnn.projects()) continue;
      call.rnn.matrix(dweightSpace, layer, call.rnn.ids() - 1)
          .add(pass.layers[layer].projection_gradient());
    }
    call.passes->erase(call.reserve);
  });
}
