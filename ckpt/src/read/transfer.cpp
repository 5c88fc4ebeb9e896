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
      if (target.tensor.on_device && !upload_) {
        throw InputError(json_quoted(key) + " is on a device, so it needs an upload function");
      }
      const Scatter overlap(source.dtype, source.slices[slice], target.start, target.tensor.shape,
                            {});
      if (!overlap.done()) item.targets.push_back(target);
    }
    if (!item.targets.empty()) items_.push_back(std::move(item));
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
      item.targets.clear();
    }
  }
  return losses;
}

void Transfer::run() {
  for (const Item& item : items_) {
    if (item.targets.empty()) continue;
    const TensorInfo& tensor = source_.contents().tensors[item.tensor];
    std::vector<Scatter> scatters;
    for (const Slice& target : item.targets) {
      const auto put = [this, &target](std::uint64_t offset, std::span<const std::byte> bytes) {
        std::byte* to = static_cast<std::byte*>(target.tensor.data) + offset;
        if (target.tensor.on_device) {
          upload_(to, bytes.data(), bytes.size());
        } else {
          std::memcpy(to, bytes.data(), bytes.size());
        }
      };
      scatters.emplace_back(tensor.dtype, tensor.slices[item.slice], target.start,
                            target.tensor.shape, put);
    }
    source_.read(item.tensor, item.slice, [&](std::span<const std::byte> piece) {
      for (Scatter& scatter : scatters) scatter.feed(piece);
    });
  }
}

}  // namespace cairnn::ckpt
