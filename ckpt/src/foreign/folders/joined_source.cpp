#include "foreign/folders/joined_source.h"

#include <fmt/core.h>

#include <utility>

#include "base/names.h"
#include "foreign/file_names.h"
#include "foreign/folders/unread_files.h"

namespace cairnn::ckpt {

class SourceJoiner::Joined final : public Source {
 public:
  explicit Joined(SourceJoiner&& joiner) : joiner_(std::move(joiner)) {
    for (const auto& [key, place] : joiner_.places_) {
      TensorInfo tensor = place.part->contents().tensors[place.tensor];
      tensor.key = key;
      tensor.role = place.role;
      joiner_.contents.tensors.push_back(std::move(tensor));
      places_.push_back(place);
    }
    for (const auto& entry : joiner_.side_files_)
      joiner_.contents.side_files.push_back(entry.first);
  }

  const Contents& contents() const override { return joiner_.contents; }

  void read(std::size_t tensor, std::size_t slice, const Sink& sink) override {
    places_[tensor].part->read(places_[tensor].tensor, slice, sink);
  }

  void verify(ReplicaLoss replica_loss) override {
    for (const auto& part : joiner_.parts_) part->verify(replica_loss);
    if (replica_loss == ReplicaLoss::damages && !joiner_.refusal_.empty()) {
      throw InputError(joiner_.refusal_);
    }
  }

  void verify_slice(std::size_t tensor, std::size_t slice) override {
    places_[tensor].part->verify_slice(places_[tensor].tensor, slice);
  }

  std::string side_file(const std::string& name) override { return joiner_.side_files_.at(name)(); }

 private:
  SourceJoiner joiner_;
  std::vector<Place> places_;  ///< of each tensor
};

void SourceJoiner::add(std::unique_ptr<Source> part, const std::string& scope, Role role,
                       const std::function<bool(const std::string&)>& is_stale) {
  const Contents& held = part->contents();
  const std::string file = held.path.filename().string();
  if (parts_.empty()) contents.format = held.format;
  contents.bytes += held.bytes;
  for (std::size_t i = 0; i < held.tensors.size(); ++i) {
    const TensorInfo& tensor = held.tensors[i];
    const Place place{part.get(), i, role == Role::weight ? tensor.role : role};
    if ((is_stale && is_stale(tensor.key)) || !places_.emplace(scope + tensor.key, place).second) {
      contents.left_out.push_back(
          {file + "/" + tensor.key, "another file has a tensor of its key"});
    }
  }
  if (places_.size() > kMaxTensors) {
    throw InputError(fmt::format("{} has more than the limit of {} tensors; name one of its files",
                                 contents.path.string(), kMaxTensors));
  }
  for (const auto& [key, value] : held.scalars) {
    if (const auto [kept, is_new] = contents.scalars.emplace(scope + key, value);
        !is_new && kept->second != value) {
      contents.scalars.emplace(fmt::format("{}/{}", file, key), value);
    }
  }
  for (const std::string& name : held.side_files) {
    side_files_[scope + name] = [source = part.get(), name] { return source->side_file(name); };
  }
  for (const LeftOut& one : held.left_out) {
    contents.left_out.push_back({scope + one.name, one.reason, one.may_hold_tensors});
  }
  parts_.push_back(std::move(part));
}

void SourceJoiner::add_whole(std::unique_ptr<Source> checkpoint) {
  contents.step = checkpoint->contents().step;
  contents.files = checkpoint->contents().files;
  add(std::move(checkpoint), "", Role::weight);
}

void SourceJoiner::add_side_file(const Path& file) {
  // It is opened only when it is asked for, since a folder may have thousands.
  side_files_[file.filename()] = [files = &files_, file] {
    const InputFile input(*files, file);
    return input.read_string(0, input.size());
  };
}

void SourceJoiner::add_rest_of(const Path& folder, std::set<std::string> known,
                               const std::string& reason) {
  for (const std::string& name : names_in(files_, folder)) {
    if (known.contains(name) || is_unfinished_name(name) || !is_plain_file_name(name)) continue;
    if (const auto bytes = size_as_side_file(files_, folder / name);
        bytes && *bytes <= kMaxHeaderBytes) {
      add_side_file(folder / name);
      contents.bytes += *bytes;
      known.insert(name);
    }
  }
  leave_out(unread_files(files_, folder, known, reason));
}

void SourceJoiner::leave_out(const std::vector<LeftOut>& more) {
  contents.left_out.insert(contents.left_out.end(), more.begin(), more.end());
}

void SourceJoiner::leave_out_refused(const std::string& name, const InputError& error) {
  contents.left_out.push_back({name, error.what()});
  if (refusal_.empty()) refusal_ = error.what();
}

std::unique_ptr<Source> SourceJoiner::finish() && {
  return std::make_unique<Joined>(std::move(*this));
}

}  // namespace cairnn::ckpt
