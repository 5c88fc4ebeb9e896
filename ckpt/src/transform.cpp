#include "cairnn/ckpt/transform.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "commit.h"
#include "matching.h"
#include "names.h"
#include "native.h"
#include "numbers.h"
#include "safetensors.h"
#include "transfer.h"

namespace cairnn::ckpt {
namespace {

std::string type_and_shape(const TensorInfo& tensor) {
  return fmt::format("{} {}", dtype_name(tensor.dtype), shape_text(tensor.shape));
}

Difference compare_values(const std::string& key, const HostTensor& a, const HostTensor& b) {
  Difference difference{key};
  if (a.bytes == b.bytes) return difference;
  if (dtype_bits(a.dtype) < 8) return {key, "the bytes differ"};
  const std::size_t width = dtype_bits(a.dtype) / 8;
  for (std::size_t at = 0; at < a.bytes.size(); at += width) {
    if (std::memcmp(&a.bytes[at], &b.bytes[at], width) == 0) continue;
    ++difference.elements;
    if (!has_doubles(a.dtype)) continue;
    const double gap =
        std::abs(element_value(a.dtype, &a.bytes[at]) - element_value(b.dtype, &b.bytes[at]));
    difference.largest = std::isnan(gap) ? std::numeric_limits<double>::infinity()
                                         : std::max(difference.largest, gap);
  }
  return difference;
}

std::vector<const TensorInfo*> weights_of(const Reader& checkpoint) {
  std::vector<const TensorInfo*> weights;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    if (tensor.role == Role::weight && dtype_bits(tensor.dtype) > 0) weights.push_back(&tensor);
  }
  return weights;
}

void check_same_weights(const Reader& a, const Reader& b) {
  for (const TensorInfo* weight : weights_of(a)) {
    const TensorInfo* other = b.find(weight->key);
    if (other && other->dtype == weight->dtype && other->shape == weight->shape) continue;
    throw MismatchError(fmt::format("cannot average: {} is {} in {}, but {} in {}",
                                    json_quoted(weight->key), type_and_shape(*weight),
                                    a.path().string(), other ? type_and_shape(*other) : "absent",
                                    b.path().string()));
  }
}

/// Adds a checkpoint's weights to `sums`, which has an entry for each that can be averaged.
void add_weights(const Reader& checkpoint, std::map<std::string, std::vector<double>>& sums) {
  for (auto& [key, sum] : sums) {
    const TensorInfo& source = checkpoint.averaged(key);
    std::vector<double> values = checkpoint.load(source.key).to_doubles();
    if (source.shape != checkpoint.tensor(key).shape) {
      throw MismatchError(fmt::format("{} and its average differ in shape", json_quoted(key)));
    }
    if (!sum.empty())
      std::transform(sum.begin(), sum.end(), values.begin(), values.begin(), std::plus());
    sum = std::move(values);
  }
}

}  // namespace

std::vector<Difference> diff(const Reader& first, const Reader& second) {
  std::vector<Difference> differences;
  for (const TensorInfo& a : first.tensors()) {
    const TensorInfo* b = second.find(a.key);
    if (!b) {
      differences.push_back({a.key, "only in the first"});
    } else if (a.dtype != b->dtype || a.shape != b->shape) {
      differences.push_back({a.key, type_and_shape(a) + " against " + type_and_shape(*b)});
    } else {
      Difference found = compare_values(a.key, first.load(a.key), second.load(a.key));
      if (found.elements > 0 || !found.mismatch.empty()) differences.push_back(std::move(found));
    }
  }
  for (const TensorInfo& b : second.tensors()) {
    if (!first.find(b.key)) differences.push_back({b.key, "only in the second"});
  }
  std::stable_sort(differences.begin(), differences.end(), [](const auto& a, const auto& b) {
    return std::pair(!a.mismatch.empty(), a.largest) > std::pair(!b.mismatch.empty(), b.largest);
  });
  return differences;
}

void average(const std::vector<Path>& checkpoints, const Path& output) {
  if (checkpoints.empty()) throw InputError("there are no checkpoints to average");
  if (!names_in(system_files(), output).empty() ||
      kind_of(system_files(), output) == FileSystem::Kind::file) {
    throw InputError(output.string() + " exists; remove it, or choose another output");
  }
  const Reader last = Reader::open(checkpoints.back());
  std::map<std::string, std::vector<double>> sums;
  for (const TensorInfo* weight : weights_of(last)) {
    if (can_round_into(weight->dtype)) sums[weight->key];
  }
  // One input is open at a time, so that there may be thousands.
  for (const Path& path : checkpoints) {
    const Reader input = &path == &checkpoints.back() ? last : Reader::open(path);
    check_same_weights(last, input);
    check_same_weights(input, last);
    if (input.side_file("vocab.json") != last.side_file("vocab.json")) {
      throw MismatchError(fmt::format("cannot average: {} and {} have different vocabularies",
                                      input.path().string(), last.path().string()));
    }
    add_weights(input, sums);
  }

  // The keys are kept as they are, so the graph is put together here instead of being visited.
  const Contents& contents = Source::of(last).contents();
  ObjectGraph graph{.links = contents.links};
  for (const std::string& path : contents.objects) graph.nodes.push_back({.path = path});
  std::deque<HostTensor> means;
  for (const TensorInfo* weight : weights_of(last)) {
    HostTensor& mean = means.emplace_back(last.load(weight->key));
    if (auto sum = sums.extract(weight->key)) {
      for (double& value : sum.mapped()) value /= static_cast<double>(checkpoints.size());
      round_into(mean.dtype, sum.mapped(), mean.bytes.data());
    }
    graph.nodes.push_back({.kind = Node::Kind::tensor,
                           .path = weight->key,
                           .how = {.file = "model"},
                           .dtype = mean.dtype,
                           .shape = mean.shape,
                           .slices = as_slices({mean.bytes.data(), mean.dtype, mean.shape}),
                           .role = Role::weight});
  }
  graph.order.resize(graph.nodes.size());
  std::iota(graph.order.begin(), graph.order.end(), 0);

  SaveOptions options{.step = std::max<std::int64_t>(last.step().value_or(0), 0)};
  for (const std::string& name : last.side_files())
    options.side_files[name] = *last.side_file(name);
  const Plan plan = SlotLayout::plan_of(graph);
  Writer({.warn = [](const std::string&) {}}).save(plan, output, std::move(options)).wait();
}

std::vector<std::string> convert(const Reader& checkpoint, const Path& output) {
  std::vector<std::string> skipped;
  std::vector<const TensorInfo*> tensors;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    if (dtype_bits(tensor.dtype) == 0 || tensor.key == "__metadata__") {
      skipped.push_back(tensor.key);
    } else {
      tensors.push_back(&tensor);
    }
  }
  std::stable_sort(tensors.begin(), tensors.end(),
                   [](auto* a, auto* b) { return dtype_bits(a->dtype) > dtype_bits(b->dtype); });
  SafetensorsHeader header;
  // Some loaders insist on a file's own metadata, such as "format": "pt".
  for (const auto& [key, value] : checkpoint.scalars()) {
    const auto* text = std::get_if<std::string>(&value);
    if (text && checkpoint.format() == "safetensors" && key != kMarkKey)
      header.metadata[key] = *text;
  }
  std::uint64_t end = 0;
  for (const TensorInfo* tensor : tensors) {
    const std::uint64_t begin = std::exchange(end, end + byte_size(tensor->dtype, tensor->shape));
    header.entries.push_back({tensor->key, tensor->dtype, tensor->shape, begin, end});
  }
  const std::string head = encode_safetensors_header(header, 8);

  FileSystem& files = system_files();
  if (!output.has_filename() || kind_of(files, output) == FileSystem::Kind::folder) {
    throw InputError(output.string() + " is a folder; name a file that ends in .safetensors");
  }
  if (is_native(files, parent_of(output))) {
    throw InputError(output.string() + " is inside a checkpoint, which must not change");
  }
  make_dirs(files, parent_of(output));
  const Path temporary = hidden_sibling(output, ".tmp");
  remove_file(files, temporary);
  try {
    const auto file = files.create(temporary, false);
    file->append(bytes_of(head));
    for (const TensorInfo* tensor : tensors) {
      checkpoint.stream(tensor->key,
                        [&](std::span<const std::byte> piece) { file->append(piece); });
    }
    file->finish(head.size() + end);
    file->sync();
    rename_path(files, temporary, output);
  } catch (const std::exception&) {
    remove_file(files, temporary);
    throw;
  }
  sync_folder(files, parent_of(output));
  return skipped;
}

}  // namespace cairnn::ckpt
