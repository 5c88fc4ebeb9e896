#include "foreign/folders/joined_source.h"

#include <fmt/core.h>

#include <utility>

#include "base/names.h"
#include "foreign/file_names.h"
#include "foreign/folders/unread_files.h"

namespace cairnn::ckpt {

void JoinedSource::add(std::unique_ptr<Source> part, const std::string& scope, Role role,
                       const std::function<bool(const std::string&)>& is_stale) {
  const Contents& held = part->contents();
  const std::string file = held.path.filename().string();
  if (parts_.empty()) contents_.format = held.format;
  contents_.bytes += held.bytes;
  for (std::size_t i = 0; i < held.tensors.size(); ++i) {
    const TensorInfo& tensor = held.tensors[i];
    const Place place{part.get(), i, role == Role::weight ? tensor.role : role};
    if ((is_stale && is_stale(tensor.key)) || !places_.emplace(scope + tensor.key, place).second) {
      contents_.left_out.push_back(
          {file + "/" + tensor.key, "another file has a tensor of its key"});
    }
  }
  if (places_.size() > kMaxTensors) {
    throw InputError(fmt::format("{} has more than the limit of {} tensors; name one of its files",
                                 contents_.path.string(), kMaxTensors));
  }
  for (const auto& [key, value] : held.scalars) {
    if (const auto [kept, is_new] = contents_.scalars.emplace(scope + key, value);
        !is_new && kept->second != value) {
      contents_.scalars.emplace(fmt::format("{}/{}", file, key), value);
    }
  }
  for (const std::string& name : held.side_files) {
    side_files_[scope + name] = [source = part.get(), name] { return source->side_file(name); };
  }
  for (const LeftOut& one : held.left_out) {
    contents_.left_out.push_back({scope + one.name, one.reason, one.may_hold_tensors});
  }
  parts_.push_back(std::move(part));
}

void JoinedSource::add_whole(std::unique_ptr<Source> checkpoint) {
  contents_.step = checkpoint->contents().step;
  contents_.files = checkpoint->contents().files;
  add(std::move(checkpoint), "", Role::weight);
}

void JoinedSource::add_side_file(const Path& file) {
  // It is opened only when it is asked for, since a folder may have thousands.
  side_files_[file.filename()] = [files = &files_, file] { return open_file(*files, file).text(); };
}

void JoinedSource::add_rest_of(const Path& folder, std::set<std::string> known) {
  for (const std::string& name : names_in(files_, folder)) {
    if (known.contains(name) || is_unfinished_name(name) || !is_plain_file_name(name)) continue;
    if (const auto bytes = size_as_side_file(files_, folder / name);
        bytes && *bytes <= kMaxHeaderBytes) {
      add_side_file(folder / name);
      contents_.bytes += *bytes;
      known.insert(name);
    }
  }
  leave_out(unread_files(files_, folder, known, "it is no part that cairnn reads"));
}

void JoinedSource::leave_out(const std::vector<LeftOut>& more) {
  contents_.left_out.insert(contents_.left_out.end(), more.begin(), more.end());
}

void JoinedSource::leave_out_refused(const std::string& name, const InputError& error) {
  contents_.left_out.push_back({name, error.what()});
  if (refusal_.empty()) refusal_ = error.what();
}

std::unique_ptr<Source> JoinedSource::finish() && {
  for (const auto& [key, place] : places_) {
    TensorInfo& tensor =
        contents_.tensors.emplace_back(place.part->contents().tensors[place.tensor]);
    tensor.key = key;
    tensor.role = place.role;
  }
  for (const auto& entry : side_files_) contents_.side_files.push_back(entry.first);
  return std::make_unique<JoinedSource>(std::move(*this));
}

void JoinedSource::verify(ReplicaLoss replica_loss) {
  for (const auto& part : parts_) part->verify(replica_loss);
  if (replica_loss == ReplicaLoss::damages && !refusal_.empty()) throw InputError(refusal_);
}

}  // namespace cairnn::ckpt
