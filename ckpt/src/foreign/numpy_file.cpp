// NumPy's ".npy", which is one array, and ".npz", a zip archive of those. An array that is not
// numbers is listed with its whole record as its bytes; one of objects is never unpickled.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "foreign/arrays/zip_archive.h"
#include "foreign/bookkeeping.h"
#include "foreign/foreign.h"
#include "foreign/formats.h"
#include "foreign/numpy/npy_header.h"

namespace cairnn::ckpt {
namespace {

class NumpySource final : public Source {
 public:
  NumpySource(const Path& path, const Bytes& file, bool is_archive) {
    contents_ = {.path = path, .format = "numpy", .step = step_in_name(path), .bytes = file.size()};
    if (is_archive) {
      add_archive(file);
    } else {
      add_array("tensor", StoredRecord::of(file));  // as torch.save's lone tensor is called
    }
    for (auto& [key, member] : members_) {
      const StoredArray& array = member.header.array;
      contents_.tensors.push_back(
          whole_tensor(key, array.type.dtype, array.view.shape, path.filename()));
      in_order_.push_back(&member);
    }
  }

  const Contents& contents() const override { return contents_; }

  void read(std::size_t tensor, std::size_t /*slice*/, const Sink& sink) override {
    StoredRecord& record = in_order_[tensor]->record;
    const NpyHeader& header = in_order_[tensor]->header;
    naming_file(contents_.path, [&] {
      if (header.array.type.dtype == DType::opaque) return record.stream(sink);
      record.read(header.array, sink, header.data_start);
    });
  }

  void verify(ReplicaLoss /*replica_loss*/) override {
    naming_file(contents_.path, [&] {
      for (Member* member : in_order_) member->record.stream([](std::span<const std::byte>) {});
    });
  }

 private:
  struct Member {
    StoredRecord record;
    NpyHeader header;
  };

  void add_archive(const Bytes& file) {
    ZipContents archive = read_zip(file);
    contents_.left_out = std::move(archive.left_out);
    for (StoredRecord& record : archive.members) {
      std::string name = valid_utf8(record.name);
      if (name.ends_with(".npy")) {
        name.resize(name.size() - 4);
        add_array(name, std::move(record));
      } else if (record.size > 0) {
        const std::string key = add(name, {std::move(record), {}});
        contents_.left_out.push_back({key, "unsupported: an entry that is not an array"});
      }
    }
  }

  void add_array(const std::string& name, StoredRecord record) {
    const NpyHeader header = parse_npy_header(record.open());
    const ElementType& type = header.array.type;
    const std::uint64_t stored = record.size - header.data_start;
    const std::uint64_t needed = header.array.bytes();
    if (stored < needed) throw EndsEarly();
    const std::string key = add(name, {std::move(record), header});
    if (type.dtype == DType::opaque) {
      contents_.left_out.push_back({key, "unsupported: a NumPy array of " + type.name});
    } else if (stored > needed) {
      LeftOut rest = trailing_data(stored - needed);
      rest.name = key + " " + rest.name;
      contents_.left_out.push_back(std::move(rest));
    }
  }

  std::string add(const std::string& name, Member member) {
    std::string key = unused_key(members_, name, clashes_);
    described_.spend(3 * key.size() + 512 + 48 * member.header.array.view.shape.size());
    members_.emplace(key, std::move(member));
    return key;
  }

  Contents contents_;
  std::map<std::string, Member> members_;
  std::vector<Member*> in_order_;
  std::uint64_t clashes_ = 0;
  Allowance described_ = description_allowance(2 * kMaxHeaderBytes);
};

}  // namespace

std::unique_ptr<Source> open_npy(const Bytes& file, const Path& path) {
  return naming_file(path, [&] { return std::make_unique<NumpySource>(path, file, false); });
}

std::unique_ptr<Source> open_npz(const Bytes& file, const Path& path) {
  return naming_file(path, [&] { return std::make_unique<NumpySource>(path, file, true); });
}

}  // namespace cairnn::ckpt
