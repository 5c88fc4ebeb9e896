#pragma once

#include <optional>

#include "foreign/pytorch/pickle.h"
#include "foreign/pytorch/strided.h"

namespace cairnn::ckpt {

/// What a persistent id says of a storage.
struct TorchStorage {
  std::string key;
  DType dtype = DType::u8;
  std::uint64_t element_bytes = 1;
  std::uint64_t first = 0;  ///< not 0 only for the views of storages that old versions had
  std::uint64_t count = 0;  ///< elements in the whole storage
};

/// A tensor or a NumPy array in a pickle.
struct TorchTensor {
  DType dtype = DType::opaque;
  StridedView view;
  std::string storage_key;
  pickle::Value array_data;  ///< instead of a storage: text or a blob
  bool latin1 = false;       ///< protocol 2 has no bytes, so `array_data` has a character for each
  bool big_endian = false;
  bool negated = false;  ///< PyTorch applies this and the next lazily
  bool conjugated = false;
};

/// Nothing for the id of something else.
std::optional<TorchStorage> as_torch_storage(pickle::Value value);

/// Recognises the calls that rebuild a tensor, a parameter, or a NumPy array of numbers.
std::optional<TorchTensor> as_torch_tensor(pickle::Value value);

/// Recognises Python's and NumPy's numbers, and text.
std::optional<Scalar> as_pickled_scalar(pickle::Value value);

std::optional<Scalar> as_numpy_scalar(pickle::Value value);

/// Turns whole elements as they are stored into what the tensor means by them.
void normalize_elements(const TorchTensor& tensor, std::span<std::byte> elements);

}  // namespace cairnn::ckpt
