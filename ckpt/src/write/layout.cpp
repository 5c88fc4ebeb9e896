#include "write/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "base/names.h"
#include "base/slices.h"
#include "base/text.h"
#include "cairnn/ckpt/host_device.h"
#include "format/native_folder.h"
#include "format/safetensors.h"

namespace cairnn::ckpt {
namespace {

/// A slice on its way to a place in a file.
struct Placement {
  std::size_t slice;
  const TensorRef* tensor;
};

using Placements = std::map<std::string, std::vector<Placement>>;

/// An average has its variable's name, so that its file loads wherever the weights' file does.
std::string name_in_file(const Node& node, const ObjectGraph& graph, std::size_t slice) {
  if (node.role == Role::average) return graph.nodes[node.variable].path;
  return node.slices.size() == 1 ? node.path : fmt::format("{}/.slice/{}", node.path, slice);
}

void list_tensor(const Node& node, const ObjectGraph& graph, Inventory& inventory,
                 Placements& placements) {
  TensorInfo tensor{node.path, node.dtype, node.shape, node.role, {}};
  inventory.first_slice.push_back(inventory.slices.size());
  for (std::size_t i = 0; i < node.slices.size(); ++i) {
    const Slice& slice = node.slices[i];
    std::string file = slice.file.empty() ? node.how.file : slice.file;
    file += kTensorSuffix;
    placements[file].push_back({inventory.slices.size(), &slice.tensor});
    inventory.slices.push_back(
        {.name = name_in_file(node, graph, i), .bytes = byte_size(node.dtype, slice.tensor.shape)});
    tensor.slices.push_back({slice.start, slice.tensor.shape, std::move(file)});
  }
  if (!slices_tile(tensor)) {
    throw InputError(fmt::format("the slices of {} must cover {} exactly once for it to be saved",
                                 json_quoted(node.path), shape_text(node.shape)));
  }
  inventory.tensors.push_back(std::move(tensor));
}

void lay_out_file(const std::string& name, std::vector<Placement>& placements,
                  const ObjectGraph& graph, SlotLayout& layout) {
  // With the widest types first, every tensor is aligned although the format allows no gaps.
  std::ranges::stable_sort(placements, {}, [](auto one) { return -dtype_bits(one.tensor->dtype); });
  SafetensorsHeader header;
  if (name == kModelFileName) header.metadata = graph.metadata;
  header.metadata[std::string(kMarkKey)] = kMarkValue;
  std::unordered_set<std::string_view> names;
  for (const Placement& placement : placements) {
    const StoredSlice& stored = layout.inventory.slices[placement.slice];
    if (!names.insert(stored.name).second) {
      throw InputError(
          fmt::format("{} and its average cannot share a file", json_quoted(stored.name)));
    }
    header.append(stored.name, placement.tensor->dtype, placement.tensor->shape);
  }
  SlotLayout::File file{{}, encode_safetensors_header(header, kPageBytes), layout.buffer_bytes};
  const std::size_t head_bytes = file.header.size();
  file.stored = {name, head_bytes + header.data_bytes(), head_bytes,
                 crc32_of(bytes_of(file.header))};

  for (std::size_t i = 0; i < placements.size(); ++i) {
    StoredSlice& stored = layout.inventory.slices[placements[i].slice];
    stored.file = layout.files.size();
    stored.offset = head_bytes + header.entries[i].begin;
    layout.place(*placements[i].tensor, file.buffer_offset + stored.offset);
  }
  layout.buffer_bytes += whole_pages(file.stored.bytes);
  layout.files.push_back(std::move(file));
}

}  // namespace

SlotLayout::SlotLayout(const ObjectGraph& graph) {
  std::vector<const Node*> tensors;
  for (const std::size_t index : graph.order) {
    const Node& node = graph.nodes[index];
    if (node.kind == Node::Kind::object) inventory.objects.push_back(node.path);
    if (node.kind == Node::Kind::scalar) scalars.emplace_back(node.path, node.scalar);
    if (node.kind == Node::Kind::tensor) tensors.push_back(&node);
  }
  if (tensors.size() > kMaxTensors) {
    throw InputError(fmt::format("a checkpoint holds at most {} tensors", kMaxTensors));
  }
  inventory.links = graph.links;
  std::ranges::sort(tensors, {}, &Node::path);

  Placements placements{{std::string(kModelFileName), {}}};
  for (const Node* node : tensors) list_tensor(*node, graph, inventory, placements);
  for (auto& [name, of_file] : placements) lay_out_file(name, of_file, graph, *this);
}

void SlotLayout::place(const TensorRef& tensor, std::size_t buffer_offset) {
  const std::size_t bytes = byte_size(tensor.dtype, tensor.shape);
  if (bytes == 0) return;
  (tensor.on_device ? on_device : on_host).push_back({tensor.data, buffer_offset, bytes});
}

Plan::Plan(const GraphView& graph, Purpose purpose, const Substitutes& substitutes)
    : layout_(std::make_shared<SlotLayout>(build_graph(graph, purpose, substitutes))) {}

Plan Plan::of(const KeyedState& state) { return SlotLayout::plan_of(build_graph(state)); }

Plan for_host_device(const Plan& plan, int threads) {
  SlotLayout layout = *SlotLayout::of(plan);
  layout.checksum_threads = std::max(threads, 1);
  return SlotLayout::plan_of(std::move(layout));
}

std::size_t Plan::slot_bytes() const { return layout_->buffer_bytes; }

}  // namespace cairnn::ckpt
