#include <fmt/core.h>

#include "foreign/foreign.h"
#include "foreign/formats.h"
#include "foreign/pytorch/python_literal.h"
#include "foreign/pytorch/torch_tree.h"
#include "foreign/pytorch/zip_archive.h"

namespace cairnn::ckpt {
namespace {

/// Compression, sharing and strides of zero let tensors be larger than their file.
std::uint64_t unfolded_limit(std::uint64_t file_bytes) { return 100 * file_bytes + (256 << 20); }

/// What has to be held whole: an array of protocol 2, or a compressed storage with strides.
constexpr std::uint64_t kMaxHeldBytes = 1 << 30;

/// A storage, or another entry of an archive.
struct TorchRecord {
  std::uint64_t size = 0;
  std::function<Bytes()> open;
  std::uint32_t unchecked_crc = 0;  ///< 0 once checked, or if PyTorch was told to write none
  bool compressed = false;
};

/// What both forms of torch.save come to: a pickle, and storages by their keys.
class TorchSource final : public Source {
 public:
  TorchSource(const Path& path, const Bytes& file) {
    contents_.path = path;
    contents_.format = "torch";
    contents_.bytes = file.size();
  }

  void open_zip(const Bytes& file) {
    const auto archive = std::make_shared<ZipArchive>(file);
    std::uint64_t unfolded = 0;
    for (const auto& [name, entry] : archive->entries()) {
      add_unfolded(unfolded, entry.size);
      records_[name.substr(name.find('/') + 1)] = {
          entry.size, [archive, found = entry] { return archive->open(found); }, entry.crc,
          entry.compressed};
    }
    if (!records_.contains("data.pkl")) {
      throw InputError(fmt::format(
          "{} is a zip archive, but not one that torch.save wrote; unpack it if it holds a "
          "checkpoint, or save the model's tensors as safetensors",
          contents_.path.string()));
    }
    if (const auto order = records_.find("byteorder"); order != records_.end()) {
      check_record(order->first);
      big_endian_ = order->second.size == 3 && order->second.open().text(0, 3) == "big";
    }
    check_record("data.pkl");
    pickle_bytes_ = records_["data.pkl"].open();
    Cursor cursor(pickle_bytes_);
    pickle_.emplace(cursor);
    list_leaves();
  }

  void open_legacy(const Bytes& file) {
    pickle_bytes_ = file;
    Cursor cursor(file);
    const pickle::Pickle magic(cursor), version(cursor), system(cursor);
    require(version.root().kind == pickle::Kind::integer && version.root().integer == 1001,
            "its version of torch.save's legacy form is unknown");
    pickle_.emplace(cursor);
    std::map<std::string, std::uint64_t, std::less<>> element_bytes;
    for (const pickle::Value& id : pickle_->persistent_ids()) {
      if (auto storage = as_torch_storage(id)) {
        element_bytes.emplace(std::move(storage->key), storage->element_bytes);
      }
    }
    const pickle::Pickle keys(cursor);
    for (const pickle::Value& key : keys.root().items()) {
      const auto found = element_bytes.find(key.text());
      require(found != element_bytes.end(), "it has a storage that no tensor uses");
      const auto count = static_cast<std::int64_t>(cursor.little(8));
      const Bytes stored = cursor.take(checked_bytes(found->second, {count}));
      records_["data/" + found->first] = {stored.size(), [stored] { return Bytes(stored); }};
    }
    list_leaves();
  }

  const Contents& contents() const override { return contents_; }

  void read(std::size_t index, std::size_t /*slice*/, const Sink& sink) override {
    const TorchTensor& tensor = tensors_[index];
    const Sink normalizing = [&](std::span<const std::byte> stored) {
      std::vector<std::byte> elements(stored.begin(), stored.end());
      normalize_elements(tensor, elements);
      sink(elements);
    };
    const bool as_stored = !tensor.big_endian && !tensor.negated && !tensor.conjugated;
    naming_file(contents_.path, [&] { read_stored(tensor, as_stored ? sink : normalizing); });
  }

  void verify(ReplicaLoss /*replica_loss*/) override {
    naming_file(contents_.path, [&] {
      for (const auto& [name, record] : records_) stream_record(name, [](auto) {});
      for (const TorchTensor& tensor : tensors_) {
        if (tensor.latin1) tensor.view.check(array_bytes(tensor).size());
      }
    });
  }

 private:
  void add_unfolded(std::uint64_t& total, std::uint64_t bytes) const {
    const std::uint64_t limit = unfolded_limit(contents_.bytes);
    total += std::min(bytes, limit + 1);
    require_at_most(total, limit, "bytes that a file of its size may unfold into");
  }

  void list_leaves() {
    TorchTree tree = flatten_torch_object(pickle_->root());
    std::uint64_t unfolded = 0;
    const std::string file = contents_.path.filename().string();
    for (auto& [key, tensor] : tree.tensors) {
      tensor.view.check(stored_size(tensor));
      add_unfolded(unfolded, checked_bytes(tensor.view.element_bytes, tensor.view.shape));
      if (!tensor.array_data.has_object()) tensor.big_endian = big_endian_;
      contents_.tensors.push_back(whole_tensor(key, tensor.dtype, tensor.view.shape, file));
      tensors_.push_back(std::move(tensor));
    }
    contents_.scalars = std::move(tree.scalars);
    contents_.step = step_in_name(contents_.path);
    for (const char* key : {"global_step", "step"}) {
      const auto found = contents_.scalars.find(key);
      if (found == contents_.scalars.end()) continue;
      const auto* step = std::get_if<std::int64_t>(&found->second);
      if (step != nullptr && *step >= 0) contents_.step = *step;
    }
  }

  std::uint64_t stored_size(const TorchTensor& tensor) const {
    if (const pickle::Value data = tensor.array_data; data.has_object()) {
      return data.kind == pickle::Kind::blob ? data.object->size : data.text().size();
    }
    const auto found = records_.find("data/" + tensor.storage_key);
    require(found != records_.end(), "a tensor's storage is missing");
    return found->second.size;
  }

  static std::string hold(const Bytes& bytes) {
    require_at_most(bytes.size(), kMaxHeldBytes, "bytes in data that cannot be streamed");
    return bytes.text(0, bytes.size());
  }

  Bytes array_bytes(const TorchTensor& array) const {
    const pickle::Object& data = *array.array_data.object;
    Bytes stored = array.array_data.kind == pickle::Kind::blob
                       ? pickle_bytes_.part(data.offset, data.size)
                       : Bytes(data.text);
    if (array.latin1) return Bytes(decode_latin1(hold(stored)));
    return array.view.is_dense() ? stored : Bytes(hold(stored));
  }

  void read_stored(const TorchTensor& tensor, const Sink& sink) {
    const StridedView& view = tensor.view;
    if (tensor.array_data.has_object()) {
      const Bytes stored = array_bytes(tensor);
      view.check(stored.size());
      return stream_view(stored, view, sink);
    }
    const std::string name = "data/" + tensor.storage_key;
    const TorchRecord& record = records_.at(name);
    if (view.is_dense() && checked_bytes(view.element_bytes, view.shape) == record.size) {
      return stream_record(name, sink);
    }
    check_record(name);
    const bool needs_seeks = record.compressed && !view.is_dense();
    stream_view(needs_seeks ? Bytes(hold(record.open())) : record.open(), view, sink);
  }

  void check_record(const std::string& name) {
    if (records_.at(name).unchecked_crc != 0) stream_record(name, [](auto) {});
  }

  void stream_record(const std::string& name, const Sink& sink) {
    TorchRecord& record = records_.at(name);
    std::uint32_t crc = 0;
    record.open().stream([&](std::span<const std::byte> piece) {
      if (record.unchecked_crc != 0) crc = crc32_of(piece, crc);
      sink(piece);
    });
    if (crc != record.unchecked_crc) {
      throw Malformed(fmt::format("its entry '{}' fails its checksum", valid_utf8(name)));
    }
    record.unchecked_crc = 0;
  }

  Contents contents_;
  std::map<std::string, TorchRecord> records_;  ///< by their names in the zip form
  Bytes pickle_bytes_;
  std::optional<pickle::Pickle> pickle_;
  std::vector<TorchTensor> tensors_;
  bool big_endian_ = false;
};

}  // namespace

std::unique_ptr<Source> open_torch_zip(const Bytes& file, const Path& path) {
  auto source = std::make_unique<TorchSource>(path, file);
  naming_file(path, [&] { source->open_zip(file); });
  return source;
}

std::unique_ptr<Source> open_torch_legacy(const Bytes& file, const Path& path) {
  auto source = std::make_unique<TorchSource>(path, file);
  naming_file(path, [&] { source->open_legacy(file); });
  return source;
}

}  // namespace cairnn::ckpt
