#include "sim/rnn_layout.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "sim/machine.h"

namespace cairnn::sim {
namespace {

constexpr int kGap = 3;  // elements

std::size_t element_bytes(cudnnDataType_t type) { return type == CUDNN_DATA_FLOAT ? 4 : 2; }

struct SequenceDescription {
  cudnnDataType_t type{};
  int steps = 0;
  int streams = 0;
  int width = 0;
};

SequenceDescription read_description(cudnnRNNDataDescriptor_t descriptor) {
  SequenceDescription found;
  cudnnRNNDataLayout_t layout{};
  double padding = 0;
  const auto get = [&](std::vector<int>& lengths) {
    require(cudnnGetRNNDataDescriptor(
                descriptor, &found.type, &layout, &found.steps, &found.streams, &found.width,
                static_cast<int>(lengths.size()), lengths.empty() ? nullptr : lengths.data(),
                &padding) == CUDNN_STATUS_SUCCESS,
            "cuDNN cannot read a data descriptor back");
  };
  std::vector<int> lengths;
  get(lengths);
  lengths.resize(found.streams);
  get(lengths);
  require(layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED &&
              std::count(lengths.begin(), lengths.end(), found.steps) == found.streams,
          "only time-major sequences of one length are simulated");
  return found;
}

Stored checked(const Stored& stored) {
  if (stored.data == nullptr) return stored;
  LockedMachine()->memory().require_range(stored.data, stored.bytes(), "a tensor for cuDNN");
  require(reinterpret_cast<std::uintptr_t>(stored.data) % 16 == 0,
          "a tensor for cuDNN is not aligned to 16 bytes");
  return stored;
}

}  // namespace

std::size_t Stored::bytes() const { return element_bytes(type) * rows * columns; }

Dense Stored::read() const {
  Dense result(rows, columns);
  for (std::size_t i = 0; data != nullptr && i < result.values.size(); ++i) {
    result.values[i] =
        type == CUDNN_DATA_FLOAT
            ? static_cast<const float*>(data)[i]
            : std::bit_cast<float>(std::uint32_t{static_cast<const std::uint16_t*>(data)[i]} << 16);
  }
  return result;
}

void Stored::write(const Dense& values) const {
  void* target = const_cast<void*>(data);
  for (std::size_t i = 0; target != nullptr && i < values.values.size(); ++i) {
    if (type == CUDNN_DATA_FLOAT) {
      static_cast<float*>(target)[i] = values.values[i];
    } else {
      static_cast<std::uint16_t*>(target)[i] =
          std::bit_cast<std::uint32_t>(round_to(Fraction::bf16, values.values[i])) >> 16;
    }
  }
}

void Stored::add(const Dense& part) const {
  Dense sum = read();
  for (std::size_t i = 0; i < sum.values.size(); ++i) sum.values[i] += part.values[i];
  write(sum);
}

std::pair<int, int> sequence_shape(cudnnRNNDataDescriptor_t descriptor) {
  const SequenceDescription found = read_description(descriptor);
  return {found.steps, found.streams};
}

RnnLayout::RnnLayout(cudnnRNNDescriptor_t descriptor) {
  cudnnRNNBiasMode_t biases{};
  cudnnDirectionMode_t direction{};
  cudnnRNNInputMode_t input_mode{};
  cudnnDataType_t sums{};
  cudnnDropoutDescriptor_t dropout = nullptr;
  std::uint32_t flags = 0;
  require(cudnnGetRNNDescriptor_v8(descriptor, &algorithm, &cell, &biases, &direction, &input_mode,
                                   &type, &sums, &math, &input, &hidden, &output, &layers, &dropout,
                                   &flags) == CUDNN_STATUS_SUCCESS,
          "cuDNN cannot read an RNN descriptor back");
  require(biases == CUDNN_RNN_DOUBLE_BIAS && direction == CUDNN_UNIDIRECTIONAL &&
              input_mode == CUDNN_LINEAR_INPUT &&
              (type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_BFLOAT16) && sums == CUDNN_DATA_FLOAT,
          "this kind of RNN descriptor is not simulated");
  require(dropout != nullptr, "cuDNN documents no null dropout descriptor");
  require(flags == CUDNN_RNN_PADDED_IO_ENABLED, "unpacked sequences need padded I/O");
  require(input % 8 == 0, "an input size that is no multiple of 8 keeps cuDNN off tensor cores");
  require(!projects() || !is_persistent(), "a persistent algorithm has no projection");
  // The real library has no persistent kernel in bf16, and does not say so.
  if (type == CUDNN_DATA_BFLOAT16) algorithm = CUDNN_RNN_ALGO_STANDARD;
}

Stored RnnLayout::sequence(cudnnRNNDataDescriptor_t descriptor, int columns,
                           const void* data) const {
  const SequenceDescription found = read_description(descriptor);
  require(found.type == type && found.width == columns && data != nullptr,
          "a sequence does not fit the RNN descriptor");
  return checked({data, type, found.steps * found.streams, columns});
}

Stored RnnLayout::state(cudnnTensorDescriptor_t descriptor, int streams, int columns,
                        const void* data) const {
  cudnnDataType_t found{};
  int rank = 0;
  std::array<int, 3> sizes{};
  std::array<int, 3> strides{};
  cudnnGetTensorNdDescriptor(descriptor, 3, &found, &rank, sizes.data(), strides.data());
  require(found == type && rank == 3 && sizes == std::array{layers, streams, columns} &&
              strides == std::array{streams * columns, columns, 1},
          "a state is not a contiguous [layers, streams, width] of the RNN's type");
  return checked({data, type, layers * streams, columns});
}

int RnnLayout::gates() const { return cell == CUDNN_LSTM ? 4 : (cell == CUDNN_GRU ? 3 : 1); }

Arithmetic RnnLayout::arithmetic() const {
  if (type == CUDNN_DATA_BFLOAT16) return {Fraction::bf16, Fraction::bf16};
  const bool strict = math == CUDNN_FMA_MATH || settings().capability < 80;
  return {strict ? Fraction::fp32 : Fraction::tf32, Fraction::fp32, is_persistent()};
}

std::string RnnLayout::description() const {
  const char* persistent =
      algorithm == CUDNN_RNN_ALGO_PERSIST_STATIC ? "persistent " : "persistent_small ";
  const Fraction products = arithmetic().products;
  const char* rounded = products == Fraction::bf16 ? "bf16 " : "tf32 ";
  return std::string(is_persistent() ? persistent : "standard ") +
         (products == Fraction::fp32 ? "fp32 " : rounded) + std::to_string(layers);
}

// The standard algorithm has two launches a step, and its layers overlap. A persistent one runs
// them one after another, in steps that take longer as the layer widens.
double RnnLayout::duration(int steps) const {
  if (settings().fault == Fault::slow_cudnn) return kSlowDuration;
  if (!is_persistent()) return 2.0 * layers + 2.0 * (steps + layers - 1);
  const double step = hidden / 256.0 + (algorithm == CUDNN_RNN_ALGO_PERSIST_STATIC ? 0.5 : 0) +
                      (settings().fault == Fault::slow_persistent ? 10 : 0);
  return layers * (2 + steps * step);
}

std::size_t RnnLayout::gate_start(int layer, int id) const {
  std::size_t elements = 0;
  for (int later = layer * ids() + id + 1; later < layers * ids(); ++later) {
    const std::size_t columns = width(later / ids(), later % ids());
    elements += kGap + hidden + height(later % ids()) * columns;
  }
  return elements * element_bytes(type);
}

std::size_t RnnLayout::weight_bytes() const { return gate_start(0, -1); }

Stored RnnLayout::bias(const void* space, int layer, int id) const {
  const std::size_t offset = gate_start(layer, id) + kGap * element_bytes(type);
  return {static_cast<const std::byte*>(space) + offset, type, 1, hidden};
}

Stored RnnLayout::matrix(const void* space, int layer, int id) const {
  const Stored before = bias(space, layer, id);
  return {static_cast<const std::byte*>(before.data) + before.bytes(), type, height(id),
          width(layer, id)};
}

Affine RnnLayout::read(const void* space, int layer, int first_id) const {
  Dense stacked(gates() * hidden, width(layer, first_id));
  Dense biases(gates() * hidden, 1);
  for (int gate = 0; gate < gates(); ++gate) {
    stacked.set_rows(gate * hidden, matrix(space, layer, first_id + gate).read());
    biases.set_rows(gate * hidden, bias(space, layer, first_id + gate).read());
  }
  return {stacked, biases.transposed()};
}

void RnnLayout::add(void* space, int layer, int first_id, const Affine& values) const {
  const Dense biases = values.bias.transposed();
  for (int gate = 0; gate < gates(); ++gate) {
    matrix(space, layer, first_id + gate).add(values.matrix.slice(gate * hidden, hidden));
    bias(space, layer, first_id + gate).add(biases.slice(gate * hidden, hidden));
  }
}

Dense RnnLayout::read_projection(const void* space, int layer) const {
  return projects() ? matrix(space, layer, ids() - 1).read() : Dense();
}

void RnnLayout::require_zero_gaps(const void* space) const {
  for (int layer = 0; layer < layers; ++layer) {
    for (int id = 0; id < ids(); ++id) {
      const Stored gap{static_cast<const std::byte*>(space) + gate_start(layer, id), type, 1, kGap};
      require(gap.read().values == std::vector<float>(kGap), "a weight space was not zeroed");
    }
  }
}

std::size_t RnnLayout::work_bytes(cudnnForwardMode_t mode, int rows) const {
  return 64 + (rows * 7919UL + hidden * 613UL + algorithm * 1009UL + mode * 2003UL) % 4093;
}

std::size_t RnnLayout::reserve_bytes(cudnnForwardMode_t mode, int rows) const {
  return mode == CUDNN_FWD_MODE_TRAINING ? work_bytes(mode, rows + 1) : 0;
}

}  // namespace cairnn::sim
