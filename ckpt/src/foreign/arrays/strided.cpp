#include <algorithm>
#include <cstring>

#include "foreign/arrays/stored_array.h"

namespace cairnn::ckpt {
namespace {

constexpr std::uint64_t kGatherBlockBytes = 32 << 20;
constexpr std::uint64_t kGatherWindowBytes = 256 << 10;

/// A box of elements, with its strides in bytes both in the storage and in a dense block.
struct GatherBox {
  struct Axis {
    std::uint64_t count, from_stride, to_stride;

    std::uint64_t reach() const { return (count - 1) * from_stride; }
  };

  /// Keeps the first half along `axis`, and returns the rest.
  GatherBox split(std::size_t axis) {
    GatherBox rest = *this;
    Axis& kept = axes[axis];
    kept.count /= 2;
    rest.axes[axis].count -= kept.count;
    rest.from += kept.count * kept.from_stride;
    rest.to += kept.count * kept.to_stride;
    return rest;
  }

  std::uint64_t bytes() const {
    std::uint64_t total = element_bytes;
    for (const Axis& axis : axes) total *= axis.count;
    return total;
  }

  std::uint64_t element_bytes = 0, from = 0, to = 0;
  std::vector<Axis> axes;
};

void copy_elements(std::span<const GatherBox::Axis> axes, std::size_t element_bytes,
                   const char* from, std::byte* to) {
  if (axes.empty()) {
    std::memcpy(to, from, element_bytes);
    return;
  }
  for (std::uint64_t i = 0; i < axes[0].count; ++i) {
    copy_elements(axes.subspan(1), element_bytes, from + i * axes[0].from_stride,
                  to + i * axes[0].to_stride);
  }
}

/// Halves the box until it lies in a stretch of the storage that is small, and mostly wanted.
void gather_box(const Bytes& storage, GatherBox box, std::byte* block) {
  std::uint64_t stretch = box.element_bytes;
  for (const GatherBox::Axis& axis : box.axes) stretch += axis.reach();
  if (stretch <= std::clamp<std::uint64_t>(4 * box.bytes(), kPageBytes, kGatherWindowBytes)) {
    const std::string window = storage.text(box.from, stretch);
    copy_elements(box.axes, box.element_bytes, window.data(), block + box.to);
    return;
  }
  const auto widest = std::ranges::max_element(box.axes, {}, &GatherBox::Axis::reach);
  GatherBox rest = box.split(widest - box.axes.begin());
  gather_box(storage, std::move(box), block);
  gather_box(storage, std::move(rest), block);
}

void stream_box(const Bytes& storage, GatherBox box, const Sink& sink) {
  if (box.bytes() > kGatherBlockBytes) {
    const auto outer = std::ranges::find_if(box.axes, [](auto axis) { return axis.count > 1; });
    GatherBox rest = box.split(outer - box.axes.begin());
    stream_box(storage, std::move(box), sink);
    stream_box(storage, std::move(rest), sink);
    return;
  }
  std::vector<std::byte> block(box.bytes());
  box.to = 0;
  gather_box(storage, std::move(box), block.data());
  sink(block);
}

}  // namespace

void StridedView::check(std::uint64_t storage_bytes) const {
  constexpr const char* kOutside = "a tensor reaches outside its storage";
  require(shape.size() == strides.size(), "a tensor's shape and strides differ in length");
  if (checked_bytes(element_bytes, shape) == 0) return;
  require(offset < storage_bytes / element_bytes, kOutside);
  std::uint64_t room = storage_bytes / element_bytes - offset - 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::uint64_t steps = shape[axis] - 1;
    if (steps == 0) continue;
    require(static_cast<std::uint64_t>(strides[axis]) <= room / steps, kOutside);
    room -= steps * strides[axis];
  }
}

bool StridedView::is_dense() const {
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

void stream_view(const Bytes& storage, const StridedView& view, const Sink& sink) {
  const std::uint64_t bytes = checked_bytes(view.element_bytes, view.shape);
  if (bytes == 0) return;
  GatherBox box{view.element_bytes, view.offset * view.element_bytes};
  if (view.is_dense()) return storage.part(box.from, bytes).stream(sink);
  std::uint64_t to_stride = bytes;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    const std::uint64_t count = view.shape[axis];
    to_stride /= count;
    if (count > 1) box.axes.push_back({count, view.strides[axis] * view.element_bytes, to_stride});
  }
  stream_box(storage, std::move(box), sink);
}

}  // namespace cairnn::ckpt
