// The two forms of torch.save. Each comes to a pickle and some records, and every record is either
// a storage that the pickle names, a part of the format itself, or listed as left out.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/names.h"
#include "base/numbers.h"
#include "base/text.h"
#include "foreign/arrays/zip_archive.h"
#include "foreign/formats.h"
#include "foreign/pytorch/torch_leaves.h"

namespace cairnn::ckpt {
namespace {

constexpr std::array<std::string_view, 7> kFormatRecords = {
    "data.pkl",        "byteorder",         "version", ".data/version", ".data/serialization_id",
    ".format_version", ".storage_alignment"};

constexpr std::uint64_t kMaxChannels = 10'000'000;

/// F32, as PyTorch gives, but F64 where that could not tell all the integers apart.
DType dequantized_type(DType stored) { return dtype_bits(stored) > 16 ? DType::f64 : DType::f32; }

class TorchSource final : public Source {
 public:
  TorchSource(const Path& path, const Bytes& file) {
    contents_ = {.path = path, .format = "torch", .bytes = file.size()};
  }

  void open_zip(const Bytes& file, const std::string& root) {
    ZipContents archive = read_zip(file);
    leaves_.left_out = std::move(archive.left_out);
    for (StoredRecord& member : archive.members) {
      const std::string name = member.name.substr(member.name.find('/') + 1);
      std::uint64_t clashes = records_.size();
      records_.emplace(unused_key(records_, name, clashes), std::move(member));
    }
    if (!records_.contains("data.pkl")) {
      throw Unsupported(
          "is a zip archive, but not one that torch.save wrote; unpack it if it holds a "
          "checkpoint, or save the model's tensors as safetensors");
    }
    if (const auto order = records_.find("byteorder"); order != records_.end()) {
      order->second.check();
      big_endian_ = order->second.size == 3 && order->second.open().text(0, 3) == "big";
    }
    records_["data.pkl"].check();
    pickle_bytes_ = records_["data.pkl"].open();
    Cursor cursor(pickle_bytes_);
    pickle_.emplace(cursor);
    if (!cursor.at_end()) leaves_.leave_out("data.pkl", "what follows its first pickle", true);
    list_leaves(root);
  }

  void open_legacy(const Bytes& file) {
    pickle_bytes_ = file;
    Cursor cursor(file);
    static_cast<void>(pickle::Pickle(cursor));  // the magic number
    const pickle::Value version = pickle::Pickle(cursor).root();
    require(version.kind == pickle::Kind::integer && version.integer == 1001,
            "its version of torch.save's legacy form is unknown");
    static_cast<void>(pickle::Pickle(cursor));  // the sizes of C's types
    pickle_.emplace(cursor);
    take_legacy_storages(cursor);
    if (!cursor.at_end())
      leaves_.left_out.push_back(trailing_data(file.size() - cursor.position()));
    list_leaves("");
  }

  void read(std::size_t index, std::size_t /*slice*/, const Sink& sink) override {
    const TorchTensor& tensor = leaves_.tensors.at(contents_.tensors[index].key);
    naming_file(contents_.path, [&] {
      tensor.is_quantized() ? read_dequantized(tensor, sink) : read_stored(tensor, sink);
    });
  }

  void verify(ReplicaLoss /*replica_loss*/) override {
    naming_file(contents_.path, [&] {
      for (auto& [name, record] : records_) record.stream(discard);
      for (const auto& [key, tensor] : leaves_.tensors) {
        if (tensor.array_data.has_object() && tensor.array_data.object->latin1) {
          read_stored(tensor, discard);  // only decoding tells whether it is long enough
        }
      }
    });
  }

 private:
  void take_legacy_storages(Cursor& cursor) {
    std::map<std::string, ElementType> types;
    for (const pickle::Value& id : pickle_->persistent_ids()) {
      if (auto storage = as_torch_storage(id)) types.emplace(storage->key, storage->type);
    }
    const pickle::Pickle keys(cursor, pickle_->memory_in_use());
    for (const pickle::Value& key : keys.root().items()) {
      const auto found = types.find("data/" + std::string(key.text()));
      require(found != types.end(), "it has a storage that no tensor uses");
      if (found->second.bytes == 0) {
        throw Unsupported(fmt::format(
            "has a storage of the unknown type '{}'; load it with torch.load and save it again",
            found->second.name));
      }
      const auto count = static_cast<std::int64_t>(cursor.little(8));
      const Bytes stored = cursor.take(checked_bytes(found->second.bytes, {count}));
      require(records_.emplace(found->first, StoredRecord::of(stored)).second,
              "it has two storages of one name");
    }
  }

  void list_leaves(const std::string& root) {
    flatten_torch_object(pickle_->root(), pickle_bytes_, root, leaves_);
    add_other_records(root);
    leaves_.finish();
    Budget unfolded = unfolding_budget(contents_.bytes);
    const std::string file = contents_.path.filename().string();
    for (const auto& [key, tensor] : leaves_.tensors) {
      check_extent(tensor);
      unfolded.spend(tensor.array->bytes());
      contents_.tensors.push_back(
          whole_tensor(key, listed_type(tensor), tensor.array->view.shape, file));
      if (tensor.is_part) contents_.tensors.back().role = Role::state;
    }
    contents_.scalars = std::move(leaves_.scalars);
    contents_.left_out = std::move(leaves_.left_out);
    contents_.step = saved_step(contents_.scalars, contents_.path);
  }

  /// Such as those of TorchScript, which has its code and constants beside the module's pickle.
  void add_other_records(const std::string& root) {
    std::set<std::string> known(kFormatRecords.begin(), kFormatRecords.end());
    for (const pickle::Value& id : pickle_->persistent_ids()) {
      if (const auto storage = as_torch_storage(id)) known.insert(storage->key);
    }
    std::optional<std::uint32_t> code_crc;
    for (const auto& [name, record] : records_) {
      if (known.contains(name) || record.size == 0) continue;
      if (name.starts_with("code/")) {
        const std::uint32_t crc = name.ends_with(".py") ? record.unchecked_crc : 0;
        code_crc = crc32_of(std::as_bytes(std::span(&crc, 1)), code_crc.value_or(0));
      } else if (name != "constants.pkl" || record.size > 4) {  // more than an empty tuple
        leaves_.add_tensor(child_path(root, name),
                           {.array = opaque_array(record.size),
                            .left_out = name.starts_with("data/")
                                            ? "a storage that no tensor uses"
                                            : "unsupported: an entry beside the saved object",
                            .storage_key = name});
      }
    }
    if (!code_crc) return;
    leaves_.add_scalar("code/", fmt::format("<TorchScript with checksum {:08x}>", *code_crc),
                       nullptr);
    leaves_.leave_out("code/", "TorchScript's code, which is given as a checksum", false);
  }

  static DType listed_type(const TorchTensor& tensor) {
    if (!tensor.left_out.empty()) return DType::opaque;
    const DType stored = tensor.array->type.dtype;
    return tensor.is_quantized() ? dequantized_type(stored) : stored;
  }

  StoredRecord& record_of(const TorchTensor& tensor) {
    const auto found = records_.find(tensor.storage_key);
    require(found != records_.end(), "a tensor's storage is missing");
    return found->second;
  }

  void check_extent(const TorchTensor& tensor) {
    const pickle::Value data = tensor.array_data;
    tensor.array->view.check(data.has_object() ? data.object->stored_size()
                                               : record_of(tensor).size);
    if (!tensor.is_quantized()) return;
    require(has_doubles(tensor.array->type.dtype), "a quantized tensor does not hold integers");
    const std::int64_t channels = channels_of(tensor).count;
    require_at_most(channels, kMaxChannels, "channels in a quantized tensor");
    for (const pickle::Value part : {tensor.quantizer.item(1), tensor.quantizer.item(2)}) {
      const std::optional<TorchTensor> stored = quantizer_tensor(part);
      if (stored) check_extent(*stored);
      const std::int64_t count = stored              ? stored->array->view.shape[0]
                                 : part.has_object() ? std::ssize(part.items())
                                                     : 1;
      require(count == channels, "a quantized tensor lacks a scale or a zero point");
    }
  }

  struct Channels {
    std::int64_t count = 1;
    std::uint64_t run = 1;  ///< elements in a row that are of one channel
  };

  static Channels channels_of(const TorchTensor& tensor) {
    const pickle::Value axis = tensor.quantizer.item(3);
    if (axis.kind == pickle::Kind::none) return {};
    const Shape& shape = tensor.array->view.shape;
    require(
        axis.kind == pickle::Kind::integer && axis.integer >= 0 && axis.integer < std::ssize(shape),
        "a tensor is quantized along an axis that it lacks");
    return {shape[axis.integer], checked_bytes(1, {shape.begin() + axis.integer + 1, shape.end()})};
  }

  /// Nothing where the scales or zero points are a number, or a list as in old versions.
  static std::optional<TorchTensor> quantizer_tensor(pickle::Value part) {
    std::optional<TorchTensor> tensor = as_torch_tensor(part);
    if (!tensor) return {};
    require(tensor->array && has_doubles(tensor->array->type.dtype) &&
                tensor->array->view.shape.size() == 1 && !tensor->is_quantized(),
            "a quantized tensor's scales are not a row of numbers");
    return tensor;
  }

  std::vector<double> quantizer_numbers(pickle::Value part) {
    if (const std::optional<TorchTensor> tensor = quantizer_tensor(part)) {
      HostTensor stored{tensor->array->type.dtype, tensor->array->view.shape, {}};
      read_stored(*tensor, appending_to(stored.bytes));
      return stored.to_doubles();
    }
    std::vector<double> numbers;
    for (const pickle::Value number :
         part.has_object() ? part.items() : std::span<const pickle::Value>(&part, 1)) {
      const bool is_real = number.kind == pickle::Kind::real;
      require(is_real || number.kind == pickle::Kind::integer,
              "a quantized tensor's scale is no number");
      numbers.push_back(is_real ? number.real : static_cast<double>(number.integer));
    }
    return numbers;
  }

  /// Gives the numbers that the integers stand for. Each channel has a scale and a zero point.
  void read_dequantized(const TorchTensor& tensor, const Sink& sink) {
    std::vector<double> scales = quantizer_numbers(tensor.quantizer.item(1));
    // PyTorch computes with a lone scale in single precision.
    if (tensor.quantizer.item(1).kind == pickle::Kind::real)
      scales[0] = static_cast<float>(scales[0]);
    const std::vector<double> zero_points = quantizer_numbers(tensor.quantizer.item(2));
    const std::uint64_t run = channels_of(tensor).run;
    const DType stored = tensor.array->type.dtype, result = dequantized_type(stored);
    const std::size_t width = dtype_bits(stored) / 8;
    std::uint64_t position = 0;
    read_stored(tensor, [&](std::span<const std::byte> integers) {
      constexpr std::size_t kBatch = 1 << 16;
      while (!integers.empty()) {
        std::vector<double> values(std::min(integers.size() / width, kBatch));
        for (double& value : values) {
          const std::size_t channel = position++ / run % scales.size();
          value = (element_value(stored, integers.data()) - zero_points[channel]) * scales[channel];
          integers = integers.subspan(width);
        }
        std::vector<std::byte> rounded(values.size() * dtype_bits(result) / 8);
        round_into(result, values, rounded.data());
        sink(rounded);
      }
    });
  }

  void read_stored(const TorchTensor& tensor, const Sink& sink) {
    StoredArray array = *tensor.array;
    if (!tensor.array_data.has_object()) {
      array.type.big_endian = big_endian_ && !array.type.name.empty();
      return record_of(tensor).read(array, sink);
    }
    const pickle::Object& data = *tensor.array_data.object;
    Bytes stored = data.stored(pickle_bytes_);
    if (data.latin1) stored = Bytes(decode_latin1(read_whole(stored)));
    // Raw bytes have no shape to say how many they are once decoded.
    if (array.type.name.empty()) return stored.stream(sink);
    StoredRecord record = StoredRecord::of(stored);
    record.seeks_slowly = !data.latin1;
    record.read(array, sink);
  }

  std::map<std::string, StoredRecord> records_;  ///< by their names in the zip form
  Bytes pickle_bytes_;
  std::optional<pickle::Pickle> pickle_;
  TorchLeaves leaves_;
  bool big_endian_ = false;
};

}  // namespace

std::unique_ptr<Source> open_torch_zip(const Bytes& file, const Path& path,
                                       const std::string& root) {
  auto source = std::make_unique<TorchSource>(path, file);
  naming_file(path, [&] { source->open_zip(file, root); });
  return source;
}

std::unique_ptr<Source> open_torch_legacy(const Bytes& file, const Path& path) {
  auto source = std::make_unique<TorchSource>(path, file);
  naming_file(path, [&] { source->open_legacy(file); });
  return source;
}

}  // namespace cairnn::ckpt
