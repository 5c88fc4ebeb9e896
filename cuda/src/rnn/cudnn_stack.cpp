#include "rnn/cudnn_stack.h"

#include <algorithm>
#include <array>

#include "cairnn/core/phrase.h"
#include "rnn/cells.h"

namespace cairnn::cuda {
namespace {

constexpr const char* kDescribing = "setting up a recurrent layer";
constexpr std::int64_t kMaxSteps = 65535;

cudnnRNNAlgo_t cudnn_algorithm(RnnAlgorithm algorithm) {
  if (algorithm == RnnAlgorithm::persistent) return CUDNN_RNN_ALGO_PERSIST_STATIC;
  if (algorithm == RnnAlgorithm::persistent_small) return CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H;
  return CUDNN_RNN_ALGO_STANDARD;
}

cudnnMathType_t math_type(Precision precision) {
  switch (precision) {
    case Precision::tf32:
      return CUDNN_DEFAULT_MATH;
    case Precision::bf16:
      return CUDNN_TENSOR_OP_MATH;
    case Precision::fp32:
      break;
  }
  return CUDNN_FMA_MATH;
}

}  // namespace

CudnnLayers::CudnnLayers(Context& context, CudnnStream& cudnn_stream, const RnnSpec& spec,
                         const RnnMethod& method)
    : context_(context),
      cudnn_stream_(cudnn_stream),
      spec_(spec),
      input_width_((spec.input_size + 7) / 8 * 8),
      element_(method.precision == Precision::bf16 ? Element::bf16 : Element::f32) {
  if (spec.steps > kMaxSteps) {
    throw InputError(
        phrase("cuDNN takes at most {} time steps at once, not {}. Use shorter sequences, "
               "or lower `num_unrollings`",
               kMaxSteps, spec.steps));
  }
  describe_rnn(method);
  std::size_t bytes = 0;
  check(cudnnGetRNNWeightSpaceSize(cudnn_stream_.cudnn(), rnn_.get(), &bytes), kDescribing);
  weights_ = {pool_.zero_bytes(bytes), bytes};
  if (spec.training) gradients_ = {pool_.zero_bytes(bytes), bytes};
}

void CudnnLayers::describe_rnn(const RnnMethod& method) {
  // cuDNN's dropout has a hidden state that no checkpoint could carry to another device. Its rate
  // is zero rather than its descriptor null, which the setter takes but no document allows.
  no_dropout_ = create<DropoutDescriptor>(kDescribing, cudnnCreateDropoutDescriptor);
  check(cudnnSetDropoutDescriptor(no_dropout_.get(), cudnn_stream_.cudnn(), 0, nullptr, 0, 0),
        kDescribing);
  rnn_ = create<RnnDescriptor>(kDescribing, cudnnCreateRNNDescriptor);
  // A projection of the hidden size means none.
  check(cudnnSetRNNDescriptor_v8(
            rnn_.get(), cudnn_algorithm(method.algorithm), gpu_cell(spec_.cell).cudnn_mode.value(),
            CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, data_type_,
            CUDNN_DATA_FLOAT, math_type(method.precision), library_size(input_width_),
            library_size(spec_.hidden_size), library_size(spec_.width()),
            library_size(spec_.layers), no_dropout_.get(), CUDNN_RNN_PADDED_IO_ENABLED),
        kDescribing);
}

CudnnLayers::Gate CudnnLayers::gate(Space space, std::int64_t layer, RnnWeight matrix,
                                    std::int64_t index) const {
  // cuDNN numbers the gates in PyTorch's order: the input's, the recurrent ones, the projection.
  const std::int64_t id = (matrix == kWeightHr ? 2 : matrix) * describe(spec_.cell).gates + index;
  const CudnnBuffer& buffer = space == Space::weights ? weights_ : gradients_;
  using Layout = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;
  const auto matrix_layout = create<Layout>(kDescribing, cudnnCreateTensorDescriptor);
  const auto bias_layout = create<Layout>(kDescribing, cudnnCreateTensorDescriptor);
  const std::int64_t inner = matrix == kWeightHr ? spec_.hidden_size : spec_.width();
  const std::int64_t width = layer == 0 && matrix == kWeightIh ? input_width_ : inner;
  Gate found{{nullptr, width, element_}, {nullptr, spec_.hidden_size, element_}};
  check(cudnnGetRNNWeightParams(cudnn_stream_.cudnn(), rnn_.get(), library_size(layer),
                                buffer.bytes, buffer.data, library_size(id), matrix_layout.get(),
                                &found.matrix.data, bias_layout.get(), &found.bias.data),
        kDescribing);
  return found;
}

CudnnStack::CudnnStack(CudnnLayers& layers, std::int64_t chunks) : layers_(layers) {
  x = new_view(spec_.steps * spec_.streams, layers.input_width_);
  if (spec_.training) dx = new_view(spec_.steps * spec_.streams, layers.input_width_);
  std::size_t bytes = 0;
  for (std::int64_t index = 0; index < chunks; ++index) {
    const std::int64_t first = spec_.steps * index / chunks;
    bytes = std::max(bytes, add_call(first, spec_.steps * (index + 1) / chunks - first));
  }
  if (work_.data == nullptr || work_.bytes < bytes)
    layers.work_ = {layers.pool_.zero_bytes(bytes), bytes};
  for (std::int64_t index = 0; index <= chunks; ++index) {
    states_.push_back(new_state());
    if (spec_.training) state_gradients_.push_back(new_state());
  }
}

CudnnStack::DataDescriptor CudnnStack::describe_sequence(std::int64_t steps,
                                                         std::int64_t width) const {
  auto layout = create<DataDescriptor>(kDescribing, cudnnCreateRNNDataDescriptor);
  const int length = library_size(steps);
  const std::vector<int> lengths(spec_.streams, length);
  check(cudnnSetRNNDataDescriptor(
            layout.get(), layers_.data_type_, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED, length,
            library_size(spec_.streams), library_size(width), lengths.data(), nullptr),
        kDescribing);
  return layout;
}

CudnnStack::TensorDescriptor CudnnStack::describe_state(std::int64_t width) const {
  auto layout = create<TensorDescriptor>(kDescribing, cudnnCreateTensorDescriptor);
  const std::array sizes = {library_size(spec_.layers), library_size(spec_.streams),
                            library_size(width)};
  const std::array strides = {library_size(spec_.streams * width), sizes[2], 1};
  check(
      cudnnSetTensorNdDescriptor(layout.get(), layers_.data_type_, 3, sizes.data(), strides.data()),
      kDescribing);
  return layout;
}

std::size_t CudnnStack::add_call(std::int64_t first_step, std::int64_t steps) {
  Call& call = calls_.emplace_back();
  call.x_layout = describe_sequence(steps, layers_.input_width_);
  call.y_layout = describe_sequence(steps, spec_.width());
  std::size_t work_bytes = 0;
  std::size_t reserve_bytes = 0;
  check(cudnnGetRNNTempSpaceSizes(cudnn(), layers_.rnn_.get(), mode_, call.x_layout.get(),
                                  &work_bytes, &reserve_bytes),
        kDescribing);
  // The rows of y are not padded, so only a buffer of its own starts where cuDNN wants it to.
  call.chunk = {.first_step = first_step,
                .steps = steps,
                .x = x.at(first_step * spec_.streams),
                .y = new_view(steps * spec_.streams, spec_.width())};
  if (spec_.training) {
    call.chunk.dx = dx.at(first_step * spec_.streams);
    call.chunk.dy = new_view(steps * spec_.streams, spec_.width());
    call.reserve = {pool_.zero_bytes(reserve_bytes), reserve_bytes};
  }
  return work_bytes;
}

MatrixView CudnnStack::new_view(std::int64_t rows, std::int64_t width) {
  return {pool_.zero_bytes(rows * width * size_of(layers_.element_)), width, layers_.element_};
}

CudnnStack::State CudnnStack::new_state() {
  const std::int64_t rows = spec_.layers * spec_.streams;
  return {new_view(rows, spec_.width()),
          describe(spec_.cell).has_cell_state ? new_view(rows, spec_.hidden_size) : MatrixView{}};
}

// Since cuDNN 8.9.1 the lengths come from the layouts, and their copy on the device is null.
void CudnnStack::forward(std::int64_t index) {
  const auto& [chunk, x_layout, y_layout, reserve] = calls_[index];
  const State& before = states_[index];
  const State& after = states_[index + 1];
  check(
      cudnnRNNForward(cudnn(), layers_.rnn_.get(), mode_, nullptr, x_layout.get(), chunk.x.data,
                      y_layout.get(), chunk.y.data, h_layout_.get(), before.h.data, after.h.data,
                      c_layout_.get(), before.c.data, after.c.data, layers_.weights_.bytes,
                      layers_.weights_.data, work_.bytes, work_.data, reserve.bytes, reserve.data),
      "running a recurrent layer");
}

void CudnnStack::backward_data(std::int64_t index, Ends ends) {
  const auto& [chunk, x_layout, y_layout, reserve] = calls_[index];
  const State& before = states_[index];
  const State dbefore = index > 0 || ends.initial ? state_gradients_[index] : State{};
  const State dafter =
      index + 1 < std::ssize(calls_) || ends.last ? state_gradients_[index + 1] : State{};
  check(cudnnRNNBackwardData_v8(cudnn(), layers_.rnn_.get(), nullptr, y_layout.get(), chunk.y.data,
                                chunk.dy.data, x_layout.get(), chunk.dx.data, h_layout_.get(),
                                before.h.data, dafter.h.data, dbefore.h.data, c_layout_.get(),
                                before.c.data, dafter.c.data, dbefore.c.data,
                                layers_.weights_.bytes, layers_.weights_.data, work_.bytes,
                                work_.data, reserve.bytes, reserve.data),
        "running a recurrent layer backwards");
}

void CudnnStack::backward_weights() {
  const CudnnBuffer& gradients = layers_.gradients_;
  // cuDNN can only add to the gradients.
  stream().zero(gradients.data, gradients.bytes);
  for (std::size_t index = 0; index < calls_.size(); ++index) {
    const auto& [chunk, x_layout, y_layout, reserve] = calls_[index];
    check(cudnnRNNBackwardWeights_v8(cudnn(), layers_.rnn_.get(), CUDNN_WGRAD_MODE_ADD, nullptr,
                                     x_layout.get(), chunk.x.data, h_layout_.get(),
                                     states_[index].h.data, y_layout.get(), chunk.y.data,
                                     gradients.bytes, gradients.data, work_.bytes, work_.data,
                                     reserve.bytes, reserve.data),
          "finding a recurrent layer's gradients");
  }
}

}  // namespace cairnn::cuda
