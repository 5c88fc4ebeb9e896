#include "read/transfer.h"

#include <algorithm>
#include <cstring>

#include "base/names.h"
#include "base/text.h"
#include "cairnn/ckpt/host_device.h"

namespace cairnn::ckpt {

Transfer::Transfer(const Reader& checkpoint, Upload upload)
    : source_(Source::of(checkpoint)), upload_(std::move(upload)) {}

void Transfer::add(const std::string& key, const TensorInfo& source,
                   const std::vector<Slice>& targets) {
  const std::size_t tensor = &source - source_.contents().tensors.data();
  for (std::size_t slice = 0; slice < source.slices.size(); ++slice) {
    Item item{key, tensor, slice, {}};
    const std::uint64_t slice_bytes = byte_size(source.dtype, source.slices[slice].shape);
    for (const Slice& target : targets) {
      const bool on_device = target.tensor.on_device && upload_.target<HostUpload>() == nullptr;
      if (on_device && !upload_) {
        throw InputError(json_quoted(key) + " is on a device, so it needs an upload function");
      }
      auto* const data = static_cast<std::byte*>(target.tensor.data);
      const auto put = [this, data, on_device](std::uint64_t offset, auto bytes) {
        if (on_device) return upload_(data + offset, bytes.data(), bytes.size());
        std::memcpy(data + offset, bytes.data(), bytes.size());
      };
      Scatter overlap(source.dtype, source.slices[slice], target.start, target.tensor.shape, put);
      if (overlap.done()) continue;
      const auto offset = on_device ? std::nullopt : overlap.offset_of_whole(slice_bytes);
      item.place = offset && item.overlaps.empty() ? data + *offset : nullptr;
      item.overlaps.push_back(std::move(overlap));
      if (on_device) continue;
      const auto begin = reinterpret_cast<std::uintptr_t>(data) + offset.value_or(0);
      const std::uint64_t bytes =
          offset ? slice_bytes : byte_size(source.dtype, target.tensor.shape);
      reaches_.push_back({begin, begin + bytes, items_.size()});
    }
    if (!item.overlaps.empty()) items_.push_back(std::move(item));
  }
}

std::vector<Transfer::Loss> Transfer::drop_losses(ReplicaLoss replica_loss) {
  std::vector<Loss> losses;
  for (Item& item : items_) {
    const SliceInfo& slice = source_.contents().tensors[item.tensor].slices[item.slice];
    if (replica_loss == ReplicaLoss::damages || !replica_of(slice.file)) continue;
    try {
      source_.verify_slice(item.tensor, item.slice);
    } catch (const DamagedError& error) {
      losses.push_back({{item.key, slice}, error.what()});
      item.overlaps.clear();
      item.place = nullptr;
    }
  }
  return losses;
}

void Transfer::verify() {
  std::vector<SliceRead> planned;
  for (const Item& item : items_) {
    if (!item.overlaps.empty()) planned.push_back({item.tensor, item.slice});
  }
  source_.read_slices(planned);
}

/// A warm start may map two sources to one variable, and then the later must win.
void Transfer::keep_order_where_targets_overlap() {
  std::ranges::sort(reaches_, {}, &Reach::begin);
  const Reach* furthest = nullptr;
  for (const Reach& reach : reaches_) {
    if (furthest != nullptr && reach.begin < furthest->end) {
      items_[reach.item].place = items_[furthest->item].place = nullptr;
    }
    if (furthest == nullptr || reach.end > furthest->end) furthest = &reach;
  }
}

void Transfer::run() {
  keep_order_where_targets_overlap();
  std::vector<SliceRead> in_place;
  for (const Item& item : items_) {
    if (item.place != nullptr) in_place.push_back({item.tensor, item.slice, item.place});
  }
  source_.read_slices(in_place);
  for (Item& item : items_) {
    if (item.place != nullptr || item.overlaps.empty()) continue;
    source_.read(item.tensor, item.slice, [&](std::span<const std::byte> piece) {
      for (Scatter& overlap : item.overlaps) overlap.feed(piece);
    });
  }
}

}  // namespace cairnn::ckpt
