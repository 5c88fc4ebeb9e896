#include "read/transfer.h"

#include <cstring>

#include "base/names.h"
#include "base/text.h"

namespace cairnn::ckpt {

Transfer::Transfer(const Reader& checkpoint, Upload upload)
    : source_(Source::of(checkpoint)), upload_(std::move(upload)) {}

void Transfer::add(const std::string& key, const TensorInfo& source,
                   const std::vector<Slice>& targets) {
  const std::size_t tensor = &source - source_.contents().tensors.data();
  for (std::size_t slice = 0; slice < source.slices.size(); ++slice) {
    Item item{key, tensor, slice, {}};
    for (const Slice& target : targets) {
      const bool on_device = target.tensor.on_device;
      if (on_device && !upload_) {
        throw InputError(json_quoted(key) + " is on a device, so it needs an upload function");
      }
      auto* const data = static_cast<std::byte*>(target.tensor.data);
      const auto put = [this, data, on_device](std::uint64_t offset, auto bytes) {
        if (on_device) return upload_(data + offset, bytes.data(), bytes.size());
        std::memcpy(data + offset, bytes.data(), bytes.size());
      };
      Scatter overlap(source.dtype, source.slices[slice], target.start, target.tensor.shape, put);
      if (!overlap.done()) item.overlaps.push_back(std::move(overlap));
    }
    if (!item.overlaps.empty()) items_.push_back(std::move(item));
  }
}

std::vector<Transfer::Loss> Transfer::verify(ReplicaLoss replica_loss) {
  std::vector<Loss> losses;
  for (Item& item : items_) {
    try {
      source_.verify_slice(item.tensor, item.slice);
    } catch (const DamagedError& error) {
      const SliceInfo& slice = source_.contents().tensors[item.tensor].slices[item.slice];
      if (replica_loss == ReplicaLoss::damages || !replica_of(slice.file)) throw;
      losses.push_back({{item.key, slice}, error.what()});
      item.overlaps.clear();
    }
  }
  return losses;
}

void Transfer::run() {
  for (Item& item : items_) {
    if (item.overlaps.empty()) continue;
    source_.read(item.tensor, item.slice, [&](std::span<const std::byte> piece) {
      for (Scatter& overlap : item.overlaps) overlap.feed(piece);
    });
  }
}

}  // namespace cairnn::ckpt
