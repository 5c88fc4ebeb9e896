#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "cairnn/ckpt/types.h"

namespace cairnn::ckpt {

/// A type of PyTorch's or NumPy's.
struct ElementType {
  std::string name;  ///< as its library calls it
  DType dtype = DType::opaque;
  std::uint64_t bytes = 0;  ///< 0 if it is not known
  bool is_complex = false;
  bool big_endian = false;
};

/// By a name such as "float32".
ElementType torch_element_type(std::string_view name);
/// By a name such as "FloatStorage".
ElementType storage_element_type(std::string_view name);
/// By a code such as "<f4" or "U8".
ElementType numpy_element_type(std::string_view code);

}  // namespace cairnn::ckpt
