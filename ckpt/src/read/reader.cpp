#include "cairnn/ckpt/reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/names.h"
#include "base/text.h"
#include "format/source.h"
#include "read/transfer.h"

namespace cairnn::ckpt {

Reader::Reader(std::shared_ptr<Source> source) : source_(std::move(source)) {}

const Path& Reader::path() const { return source_->contents().path; }
const std::string& Reader::format() const { return source_->contents().format; }
std::optional<std::int64_t> Reader::step() const { return source_->contents().step; }
std::optional<double> Reader::metric() const { return source_->contents().metric; }
const std::vector<std::string>& Reader::features() const { return source_->contents().features; }
const std::vector<TensorInfo>& Reader::tensors() const { return source_->contents().tensors; }
const std::map<std::string, Scalar>& Reader::scalars() const { return source_->contents().scalars; }
const std::vector<std::string>& Reader::side_files() const {
  return source_->contents().side_files;
}
const std::vector<LeftOut>& Reader::left_out() const { return source_->contents().left_out; }

const TensorInfo* Reader::find(std::string_view key) const {
  const auto stored = [this](std::string_view name) {
    const auto found = std::ranges::lower_bound(tensors(), name, {}, &TensorInfo::key);
    return found != tensors().end() && found->key == name ? &*found : nullptr;
  };
  if (const TensorInfo* tensor = stored(key)) return tensor;
  const auto& links = source_->contents().links;
  if (const auto link = links.find(std::string(key)); link != links.end()) {
    return stored(link->second);
  }
  // safetensors stores a tied weight once, and its other names as metadata.
  if (format() != "safetensors") return nullptr;
  const auto* name = find_scalar<std::string>(scalars(), std::string(key));
  return name != nullptr ? stored(*name) : nullptr;
}

std::map<std::string, std::string> Reader::ties() const {
  std::map<std::string, std::string> ties;
  const auto consider = [&](const std::string& name) {
    const TensorInfo* stored = find(name);
    if (stored != nullptr && stored->key != name) ties[name] = stored->key;
  };
  for (const auto& [name, target] : source_->contents().links) consider(name);
  for (const auto& [name, value] : scalars()) consider(name);
  return ties;
}

const TensorInfo& Reader::tensor(std::string_view key) const {
  if (const TensorInfo* found = find(key)) return *found;
  for (const LeftOut& one : left_out()) {
    if (one.name != key) continue;
    throw TensorNotFound(
        fmt::format("{} in {} cannot be read: {}", json_quoted(key), path().string(), one.reason));
  }
  std::string message = fmt::format("{} has no tensor {}", path().string(), json_quoted(key));
  for (const TensorInfo& other : tensors()) {
    if (other.key.find(key) == std::string::npos) continue;
    message += fmt::format("; did you mean {}?", json_quoted(other.key));
    break;
  }
  throw TensorNotFound(message);
}

const TensorInfo& Reader::averaged(std::string_view key) const {
  const TensorInfo* weight = find(key);
  const TensorInfo* average = find(average_key(weight ? weight->key : key));
  return average ? *average : tensor(key);
}

std::optional<std::string> Reader::side_file(std::string_view name) const {
  const auto found = std::ranges::find(side_files(), name);
  if (found == side_files().end()) return std::nullopt;
  return source_->side_file(*found);
}

HostTensor Reader::load(std::string_view key) const {
  const TensorInfo& info = tensor(key);
  HostTensor result{info.dtype, info.shape, {}};
  if (info.slices.size() == 1 || dtype_bits(info.dtype) == 0) {
    result.bytes.reserve(byte_size(info.dtype, info.shape));
    stream(key, appending_to(result.bytes));
    return result;
  }
  result.bytes.resize(byte_size(info.dtype, info.shape));
  const std::pair<std::string, void*> target(info.key, result.bytes.data());
  load_into({&target, 1});
  return result;
}

void Reader::load_into(std::span<const std::pair<std::string, void*>> keys_and_memory) const {
  Transfer transfer(*this, {});
  for (const auto& [key, memory] : keys_and_memory) {
    const TensorInfo& info = tensor(key);
    if (dtype_bits(info.dtype) == 0) {
      throw InputError(fmt::format("{} is {} in {}, which has no fixed size; use load",
                                   json_quoted(key), type_and_shape(info), path().string()));
    }
    transfer.add(key, info, as_slices({memory, info.dtype, info.shape}));
  }
  transfer.run();
}

void Reader::stream(std::string_view key, const Sink& sink) const {
  const TensorInfo& info = tensor(key);
  const auto whole_rows = [&](const SliceInfo& slice) {
    return slice.shape.empty() ||
           std::equal(slice.shape.begin() + 1, slice.shape.end(), info.shape.begin() + 1);
  };
  if (dtype_bits(info.dtype) > 0 && !std::ranges::all_of(info.slices, whole_rows)) {
    sink(load(key).bytes);
    return;
  }
  std::vector<std::size_t> order(info.slices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t slice) { return info.slices[slice].start; });
  for (const std::size_t slice : order) source_->read(&info - tensors().data(), slice, sink);
}

std::vector<SliceInfo> Reader::read_overlap(std::string_view key, const TensorRef& out) const {
  const TensorInfo& info = tensor(key);
  if (info.dtype != out.dtype || info.shape.size() != out.shape.size()) {
    throw MismatchError(fmt::format("{} is {} in {}, which cannot overlap {}", json_quoted(key),
                                    type_and_shape(info), path().string(), type_and_shape(out)));
  }
  Transfer transfer(*this, {});
  transfer.add(info.key, info, as_slices(out));
  std::vector<SliceInfo> lost;
  for (auto& loss : transfer.drop_losses(ReplicaLoss::tolerated))
    lost.push_back(std::move(loss.what.slice));
  transfer.verify();
  transfer.run();
  return lost;
}

void Reader::verify(ReplicaLoss replica_loss) const { source_->verify(replica_loss); }

std::vector<std::pair<std::string, Shape>> list_variables(const Path& checkpoint) {
  const Reader reader = Reader::open(checkpoint, {.verify = false});
  std::vector<std::pair<std::string, Shape>> variables;
  for (const TensorInfo& tensor : reader.tensors())
    variables.emplace_back(tensor.key, tensor.shape);
  return variables;
}

HostTensor load_variable(const Path& checkpoint, std::string_view key) {
  return Reader::open(checkpoint, {.verify = false}).load(key);
}

}  // namespace cairnn::ckpt
