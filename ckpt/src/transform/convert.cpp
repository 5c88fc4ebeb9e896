#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "cairnn/ckpt/transform.h"
#include "format/native_folder.h"
#include "format/safetensors.h"
#include "transform/other_parts.h"

namespace cairnn::ckpt {
namespace {

constexpr char kMetadataKey[] = "__metadata__";

/// Some loaders insist on a file's own metadata, such as "format": "pt".
bool keeps_metadata(const Reader& checkpoint, const std::string& key, const Scalar& value) {
  return checkpoint.format() == "safetensors" && std::holds_alternative<std::string>(value) &&
         key != kMarkKey;
}

/// Its path may be a folder, an index or a prefix, so its files are found through its tensors.
bool is_file_of(const Reader& checkpoint, const Path& file) {
  std::error_code absent;
  const Path& path = checkpoint.path();
  const Path folder = std::filesystem::is_directory(path, absent) ? path : parent_of(path);
  std::set<std::string> names;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    for (const SliceInfo& slice : tensor.slices) names.insert(slice.file);
  }
  return std::ranges::any_of(names, [&](const std::string& name) {
    return std::filesystem::equivalent(folder / name, file, absent);
  });
}

}  // namespace

std::vector<LeftOut> left_out_by_convert(const Reader& checkpoint) {
  std::vector<LeftOut> left_out = not_numbers(checkpoint);
  if (const TensorInfo* tensor = checkpoint.find(kMetadataKey);
      tensor && dtype_bits(tensor->dtype) > 0) {
    left_out.push_back({kMetadataKey, "safetensors reserves this name"});
  }
  for (const auto& [key, value] : checkpoint.scalars()) {
    if (keeps_metadata(checkpoint, key, value)) continue;
    left_out.push_back({key, "scalars and metadata are not converted", false});
  }
  for (const std::string& name : checkpoint.side_files()) {
    left_out.push_back({name, "side files are not converted", false});
  }
  return left_out;
}

std::vector<std::string> convert(const Reader& checkpoint, const Path& output) {
  std::vector<const TensorInfo*> tensors;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    if (dtype_bits(tensor.dtype) > 0 && tensor.key != kMetadataKey) tensors.push_back(&tensor);
  }
  std::ranges::stable_sort(tensors, {}, [](auto* one) { return -dtype_bits(one->dtype); });
  SafetensorsHeader header{.metadata = checkpoint.ties()};
  for (const auto& [key, value] : checkpoint.scalars()) {
    if (keeps_metadata(checkpoint, key, value)) header.metadata[key] = std::get<std::string>(value);
  }
  for (const TensorInfo* tensor : tensors) header.append(tensor->key, tensor->dtype, tensor->shape);
  const std::string head = encode_safetensors_header(header, 8);

  FileSystem& files = system_files();
  if (!output.has_filename() || is_folder(files, output)) {
    throw InputError(output.string() + " is a folder; name a file that ends in .safetensors");
  }
  if (is_native(files, parent_of(output))) {
    throw InputError(output.string() + " is inside a checkpoint, which must not change");
  }
  if (checkpoint.path() != output && is_file_of(checkpoint, output)) {
    throw InputError(output.string() + " is a part of the input; choose another output");
  }
  make_dirs(files, parent_of(output));
  const Path temporary = hidden_sibling(output, kStagingSuffix);
  remove_file(files, temporary);
  try {
    const auto file = files.create(temporary, false);
    file->append(bytes_of(head));
    for (const TensorInfo* tensor : tensors) {
      checkpoint.stream(tensor->key, [&](auto piece) { file->append(piece); });
    }
    file->finish(head.size() + header.data_bytes());
    file->sync();
    rename_path(files, temporary, output);
  } catch (const std::exception&) {
    remove_file(files, temporary);
    throw;
  }
  sync_folder(files, parent_of(output));
  std::vector<std::string> skipped;
  for (LeftOut& one : left_out_by_convert(checkpoint)) {
    if (one.may_hold_tensors) skipped.push_back(std::move(one.name));
  }
  return skipped;
}

}  // namespace cairnn::ckpt
