#include "train/state/host_state.h"

#include <cstring>
#include <set>

#include "cairnn/core/error.h"

namespace cairnn::train {
namespace {

/// Hands each piece of an object's memory to `transfer`, which reads or writes it. A length is
/// transferred before its contents, so one walk serves both directions.
class HostStateWalk final : public ckpt::Visitor {
 public:
  HostStateWalk(std::function<void(void*, std::size_t)> transfer, bool restoring)
      : transfer_(std::move(transfer)), restoring_(restoring) {}

  ckpt::Purpose purpose() const override { return ckpt::Purpose::resume; }

  void child(std::string_view, ckpt::Trackable& object, const ckpt::Attributes&) override {
    if (!seen_.insert(&object).second) return;
    object.visit(*this);
    if (restoring_) object.on_restored();
  }
  void group(std::string_view, const std::function<void(Visitor&)>& describe,
             const ckpt::Attributes&) override {
    describe(*this);
  }
  void tensor(std::string_view name, const ckpt::TensorRef& value,
              const ckpt::Attributes&) override {
    if (value.on_device) {
      throw InputError("a batch source keeps its state in host memory, but '" + std::string(name) +
                       "' is on the device");
    }
    transfer_(value.data, ckpt::byte_size(value.dtype, value.shape));
  }
  void partitioned(std::string_view name, const ckpt::Shape&, std::vector<ckpt::Slice> slices,
                   const ckpt::Attributes& how) override {
    for (const ckpt::Slice& slice : slices) tensor(name, slice.tensor, how);
  }
  void scalar(std::string_view, ckpt::ScalarRef value, const ckpt::Attributes&) override {
    std::visit([this](auto* target) { move_value(*target); }, value);
  }
  void slot(const ckpt::TensorRef&, std::string_view name, const ckpt::TensorRef& value) override {
    tensor(name, value, {});
  }
  void average(const ckpt::TensorRef&, const ckpt::TensorRef& value) override {
    tensor("average", value, {});
  }

 private:
  template <class T>
  void move_value(T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      transfer_(&value, sizeof value);
    } else {
      std::uint64_t size = value.size();
      move_value(size);
      value.resize(size);
      transfer_(value.data(), size * sizeof(typename T::value_type));
    }
  }

  std::function<void(void*, std::size_t)> transfer_;
  bool restoring_;
  std::set<const ckpt::Trackable*> seen_;
};

}  // namespace

std::string pack_host_state(ckpt::Trackable& object) {
  std::string bytes;
  HostStateWalk walk(
      [&](void* data, std::size_t size) { bytes.append(static_cast<const char*>(data), size); },
      false);
  walk.child({}, object, {});
  return bytes;
}

void unpack_host_state(ckpt::Trackable& object, std::string_view bytes) {
  HostStateWalk walk(
      [&](void* data, std::size_t size) {
        if (size > bytes.size()) throw Error("the replicas' batch sources hold unlike state");
        if (size > 0) std::memcpy(data, bytes.data(), size);
        bytes.remove_prefix(size);
      },
      true);
  walk.child({}, object, {});
}

}  // namespace cairnn::train
