#pragma once

#include <optional>
#include <string>

#include "foreign/arrays/stored_array.h"
#include "foreign/pickle.h"

namespace cairnn::ckpt {

/// What a persistent id says of a storage.
struct TorchStorage {
  std::string key;  ///< the name of its record in the zip form, such as "data/0"
  ElementType type;
  std::uint64_t first = 0;  ///< not 0 only for the views of storages that old versions had
  std::int64_t count = 0;   ///< elements in the whole storage
};

/// A tensor or a NumPy array in a pickle.
struct TorchTensor {
  /// Nothing where no one run of bytes holds its value, as for a sparse tensor.
  std::optional<StoredArray> array;
  /// Why it is not given as numbers; empty if it is.
  std::string left_out;
  /// It is made of other tensors, such as indices and values, which can be read by themselves.
  bool has_parts = false;
  bool is_part = false;  ///< of such a tensor, and so no weight
  std::string storage_key;
  pickle::Value array_data;  ///< instead of a storage: text or a blob
  pickle::Value quantizer;   ///< the scheme, and then the scale, the zero point and any axis
  pickle::Value attributes;  ///< what Python code has attached to it

  bool is_quantized() const { return quantizer.kind != pickle::Kind::none; }
};

/// Nothing for the id of something else.
std::optional<TorchStorage> as_torch_storage(pickle::Value value);

/// Recognises the calls that rebuild any kind of tensor, parameter or NumPy array, whether or not
/// it is supported.
std::optional<TorchTensor> as_torch_tensor(pickle::Value value);

/// Recognises NumPy's real numbers and strings.
std::optional<Scalar> as_numpy_scalar(pickle::Value value);

/// Of a tuple or a torch.Size. Throws Malformed for anything else.
Shape as_counts(pickle::Value value);

}  // namespace cairnn::ckpt
