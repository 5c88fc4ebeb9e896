#include "cudnn_stack.h"

#include <array>

#include "cairnn/core/error.h"

namespace cairnn::cuda {
namespace {

constexpr const char* kDescribing = "setting up a recurrent layer";
constexpr std::int64_t kMaxSteps = 65535;

cudnnRNNMode_t cell_mode(Cell cell) {
  return cell == Cell::lstm ? CUDNN_LSTM : (cell == Cell::gru ? CUDNN_GRU : CUDNN_RNN_TANH);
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

CudnnStack::CudnnStack(Context& context, const RnnSpec& spec, std::int64_t input_width,
                       cudnnRNNAlgo_t algorithm)
    : context_(context),
      spec_(spec),
      input_width_(input_width),
      element_(context.precision() == Precision::bf16 ? Element::bf16 : Element::f32) {
  if (spec.steps > kMaxSteps) {
    throw InputError("cuDNN takes at most " + std::to_string(kMaxSteps) +
                     " time steps at once, not " + std::to_string(spec.steps) +
                     ". Lower --num_unrollings");
  }
  describe_rnn(algorithm);
  x_layout_ = describe_sequence(input_width);
  y_layout_ = describe_sequence(spec.hidden_size);
  state_layout_ = describe_state();
  allocate();
}

cudnnDataType_t CudnnStack::data_type() const {
  return element_ == Element::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

cudnnForwardMode_t CudnnStack::mode() const {
  return spec_.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
}

void CudnnStack::describe_rnn(cudnnRNNAlgo_t algorithm) {
  // cuDNN's dropout has a hidden state that no checkpoint could carry to another device. Its rate
  // is zero rather than its descriptor null, which the setter takes but no document allows.
  no_dropout_ = create<DropoutDescriptor>(kDescribing, cudnnCreateDropoutDescriptor);
  check(cudnnSetDropoutDescriptor(no_dropout_.get(), context_.cudnn(), 0, nullptr, 0, 0),
        kDescribing);
  rnn_ = create<RnnDescriptor>(kDescribing, cudnnCreateRNNDescriptor);
  const int hidden = library_size(spec_.hidden_size);
  // A projection of the hidden size means none.
  check(cudnnSetRNNDescriptor_v8(
            rnn_.get(), algorithm, cell_mode(spec_.cell), CUDNN_RNN_DOUBLE_BIAS,
            CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, data_type(), CUDNN_DATA_FLOAT,
            math_type(context_.precision()), library_size(input_width_), hidden, hidden,
            library_size(spec_.layers), no_dropout_.get(), CUDNN_RNN_PADDED_IO_ENABLED),
        kDescribing);
}

CudnnStack::DataDescriptor CudnnStack::describe_sequence(std::int64_t width) const {
  auto layout = create<DataDescriptor>(kDescribing, cudnnCreateRNNDataDescriptor);
  const int steps = library_size(spec_.steps);
  const std::vector<int> lengths(spec_.streams, steps);
  check(cudnnSetRNNDataDescriptor(
            layout.get(), data_type(), CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED, steps,
            library_size(spec_.streams), library_size(width), lengths.data(), nullptr),
        kDescribing);
  return layout;
}

CudnnStack::TensorDescriptor CudnnStack::describe_state() const {
  auto layout = create<TensorDescriptor>(kDescribing, cudnnCreateTensorDescriptor);
  const int hidden = library_size(spec_.hidden_size);
  const std::array sizes = {library_size(spec_.layers), library_size(spec_.streams), hidden};
  const std::array strides = {library_size(spec_.streams * hidden), hidden, 1};
  check(cudnnSetTensorNdDescriptor(layout.get(), data_type(), 3, sizes.data(), strides.data()),
        kDescribing);
  return layout;
}

void CudnnStack::allocate() {
  std::size_t weight_bytes = 0;
  std::size_t work_bytes = 0;
  std::size_t reserve_bytes = 0;
  check(cudnnGetRNNWeightSpaceSize(context_.cudnn(), rnn_.get(), &weight_bytes), kDescribing);
  check(cudnnGetRNNTempSpaceSizes(context_.cudnn(), rnn_.get(), mode(), x_layout_.get(),
                                  &work_bytes, &reserve_bytes),
        kDescribing);
  const std::int64_t rows = spec_.steps * spec_.streams;
  const std::int64_t state_rows = spec_.layers * spec_.streams;
  weights_ = new_buffer(weight_bytes);
  work_ = new_buffer(work_bytes);
  x = new_place(rows, input_width_);
  y = new_place(rows, spec_.hidden_size);
  hx = new_place(state_rows, spec_.hidden_size);
  hy = new_place(state_rows, spec_.hidden_size);
  if (spec_.cell == Cell::lstm) {
    cx = new_place(state_rows, spec_.hidden_size);
    cy = new_place(state_rows, spec_.hidden_size);
  }
  if (spec_.training) {
    gradients_ = new_buffer(weight_bytes);
    reserve_ = new_buffer(reserve_bytes);
    dx = new_place(rows, input_width_);
    dy = new_place(rows, spec_.hidden_size);
  }
}

CudnnStack::Buffer CudnnStack::new_buffer(std::size_t bytes) {
  memory_.push_back(context_.gpu().allocate(bytes));
  context_.stream().zero(memory_.back().get(), bytes);
  return {memory_.back().get(), bytes};
}

Place CudnnStack::new_place(std::int64_t rows, std::int64_t width) {
  return {new_buffer(rows * width * size_of(element_)).data, width, element_};
}

CudnnStack::Gate CudnnStack::gate(Space space, std::int64_t layer, Side side,
                                  std::int64_t index) const {
  // cuDNN numbers the gates in PyTorch's order: the input's, and then the recurrent ones.
  const std::int64_t id = side == Side::input ? index : gate_count(spec_.cell) + index;
  const Buffer& buffer = space == Space::weights ? weights_ : gradients_;
  const auto matrix_layout = create<TensorDescriptor>(kDescribing, cudnnCreateTensorDescriptor);
  const auto bias_layout = create<TensorDescriptor>(kDescribing, cudnnCreateTensorDescriptor);
  const std::int64_t width = layer == 0 && side == Side::input ? input_width_ : spec_.hidden_size;
  Gate found{{nullptr, width, element_}, {nullptr, spec_.hidden_size, element_}};
  check(cudnnGetRNNWeightParams(context_.cudnn(), rnn_.get(), library_size(layer), buffer.bytes,
                                buffer.data, library_size(id), matrix_layout.get(),
                                &found.matrix.data, bias_layout.get(), &found.bias.data),
        kDescribing);
  return found;
}

// Since cuDNN 8.9.1 the lengths come from the layouts, and their copy on the device is null.
void CudnnStack::forward() {
  check(cudnnRNNForward(context_.cudnn(), rnn_.get(), mode(), nullptr, x_layout_.get(), x.data,
                        y_layout_.get(), y.data, state_layout_.get(), hx.data, hy.data,
                        state_layout_.get(), cx.data, cy.data, weights_.bytes, weights_.data,
                        work_.bytes, work_.data, reserve_.bytes, reserve_.data),
        "running a recurrent layer");
}

void CudnnStack::backward() {
  check(cudnnRNNBackwardData_v8(context_.cudnn(), rnn_.get(), nullptr, y_layout_.get(), y.data,
                                dy.data, x_layout_.get(), dx.data, state_layout_.get(), hx.data,
                                nullptr, nullptr, state_layout_.get(), cx.data, nullptr, nullptr,
                                weights_.bytes, weights_.data, work_.bytes, work_.data,
                                reserve_.bytes, reserve_.data),
        "running a recurrent layer backwards");
  // cuDNN can only add to the gradients.
  context_.stream().zero(gradients_.data, gradients_.bytes);
  check(cudnnRNNBackwardWeights_v8(context_.cudnn(), rnn_.get(), CUDNN_WGRAD_MODE_ADD, nullptr,
                                   x_layout_.get(), x.data, state_layout_.get(), hx.data,
                                   y_layout_.get(), y.data, gradients_.bytes, gradients_.data,
                                   work_.bytes, work_.data, reserve_.bytes, reserve_.data),
        "finding a recurrent layer's gradients");
}

}  // namespace cairnn::cuda
