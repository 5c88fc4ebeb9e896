#pragma once

#include <map>
#include <string>
#include <vector>

#include "files/bytes.h"
#include "foreign/arrays/element_type.h"
#include "format/source.h"

// The ".metadata" file of a checkpoint that torch.distributed.checkpoint (DCP) wrote.

namespace cairnn::ckpt {

/// A stretch of a ".distcp" file, which holds one whole torch.save archive.
struct DcpRange {
  std::string file;  ///< a name in the checkpoint's folder
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

struct DcpChunk {
  Shape start;
  Shape shape;
  DcpRange range;
};

/// A tensor, or any other value, which has one chunk with no shape.
struct DcpItem {
  std::string path;  ///< as it would be if torch.save had saved the same object
  bool is_tensor = false;
  ElementType type;
  Shape shape;
  std::vector<DcpChunk> chunks;  ///< none of a tensor's is empty
};

struct DcpMetadata {
  std::vector<DcpItem> items;
  /// Every range, whether or not an item uses it.
  std::vector<DcpRange> ranges;
  std::vector<LeftOut> left_out;
};

/// Throws Malformed or Unsupported.
DcpMetadata parse_dcp_metadata(const Bytes& file);

/// The way out for a checkpoint that is not read, as the end of a message.
inline constexpr const char* kDcpAdvice =
    "load it with torch.distributed.checkpoint and save it again with the default writer, or with "
    "torch.save";

}  // namespace cairnn::ckpt
