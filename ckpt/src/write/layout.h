#pragma once

#include <string>
#include <vector>

#include "format/manifest.h"
#include "graph/object_graph.h"

namespace cairnn::ckpt {

/// A buffer holds the tensor files end to end, each starting on a page, ready for direct I/O.
struct SlotLayout {
  struct File {
    StoredFile stored;
    std::string header;
    std::size_t buffer_offset = 0;
  };

  /// Bytes that a snapshot takes from the program.
  struct Origin {
    const void* source;
    std::size_t buffer_offset;
    std::size_t bytes;
  };

  SlotLayout() = default;
  explicit SlotLayout(const ObjectGraph& graph);

  /// Has each snapshot copy the tensor to this place.
  void place(const TensorRef& tensor, std::size_t buffer_offset);

  Inventory inventory;
  std::vector<File> files;
  std::vector<Origin> on_host;
  std::vector<Origin> on_device;
  std::vector<std::pair<std::string, ScalarRef>> scalars;
  std::size_t buffer_bytes = 0;
  /// If not 0, the host can read `on_device`, and so many threads checksum it as they copy it.
  std::size_t checksum_threads = 0;

  static const std::shared_ptr<const SlotLayout>& of(const Plan& plan) { return plan.layout_; }
  static Plan plan_of(const ObjectGraph& graph) { return plan_of(SlotLayout(graph)); }
  static Plan plan_of(SlotLayout layout) {
    Plan plan;
    plan.layout_ = std::make_shared<SlotLayout>(std::move(layout));
    return plan;
  }
};

inline std::size_t whole_pages(std::size_t bytes) {
  return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
}

}  // namespace cairnn::ckpt
