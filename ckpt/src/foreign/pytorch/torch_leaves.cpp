#include "foreign/pytorch/torch_leaves.h"

#include <fmt/format.h>

#include <utility>
#include <variant>

#include "base/text.h"

namespace cairnn::ckpt {
namespace {

constexpr std::uint64_t kMaxScalarBytes = 16 << 20;
constexpr std::uint64_t kLeafOverheadBytes = 128;

struct ScalarSpelling {
  std::string operator()(std::int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", value); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const Shape& integers) const { return shape_text(integers); }
};

std::string leaf_name(const std::string& path, const char* for_root) {
  return path.empty() ? for_root : valid_utf8(path);
}

}  // namespace

std::uint64_t scalar_memory(const Scalar& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return text->size();
  const auto* integers = std::get_if<Shape>(&value);
  return integers != nullptr ? sizeof(std::int64_t) * integers->size() : 0;
}

void TorchLeaves::add_tensor(const std::string& path, TorchTensor tensor) {
  const std::string key = unused_key(tensors, leaf_name(path, "tensor"), tensor_clashes_);
  if (!tensor.left_out.empty()) leave_out(key, tensor.left_out, true);
  if (!tensor.array) return;
  charge(key.size() + sizeof tensor + 32 * tensor.array->view.shape.size());
  tensors.emplace(key, std::move(tensor));
}

void TorchLeaves::add_scalar(const std::string& path, Scalar value, Summary* summary) {
  if (summary == nullptr) {
    std::string key = unused_key(scalars, leaf_name(path, "value"), scalar_clashes_);
    const std::uint64_t bytes = kLeafOverheadBytes + key.size() + scalar_memory(value);
    charge(bytes);
    scalar_bytes_ += bytes;
    scalars.emplace(std::move(key), std::move(value));
    return;
  }
  std::string item = summary->count++ > 0 ? ", " : "";
  if (path.size() > summary->path.size()) {
    item.append(path, summary->path.empty() ? 0 : summary->path.size() + 1) += '=';
  }
  item += std::visit(ScalarSpelling(), value);
  summary->crc = crc32_of(bytes_of(item), summary->crc);
  summary->is_cut = summary->is_cut || item.size() > summary->room;
  if (summary->is_cut) return;
  summary->room -= item.size();
  summary->text += item;
  scalar_bytes_ += item.size();
}

void TorchLeaves::leave_out(const std::string& path, std::string reason, bool may_hold_tensors) {
  charge(kLeafOverheadBytes + path.size() + reason.size());
  left_out.push_back({leaf_name(path, "value"), std::move(reason), may_hold_tensors});
}

TorchLeaves::Summary* TorchLeaves::start_summary(const std::string& path, std::size_t room) {
  if (Summary* rest = overflow()) return rest;
  scalar_bytes_ += 2 * (kLeafOverheadBytes + path.size());
  return &summaries_.emplace_back(Summary{path, room});
}

TorchLeaves::Summary* TorchLeaves::overflow() {
  if (overflow_ == nullptr && scalar_bytes_ > kMaxScalarBytes)
    overflow_ = &summaries_.emplace_back();
  return overflow_;
}

void TorchLeaves::finish() {
  for (const Summary& summary : summaries_) {
    if (summary.count == 0) continue;
    const std::string path = &summary == overflow_ ? "..." : summary.path;
    std::string text = valid_utf8(summary.text);
    if (summary.is_cut) {
      // The checksum comes first, where abbreviating the text does not hide it.
      text = fmt::format("{} values with CRC-32 {:08x}: {}...", summary.count, summary.crc, text);
      leave_out(path, fmt::format("{} values, which are given as a checksum", summary.count),
                false);
    }
    add_scalar(path, "<" + text + ">", nullptr);
  }
}

}  // namespace cairnn::ckpt
