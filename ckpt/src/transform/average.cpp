#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "base/names.h"
#include "base/numbers.h"
#include "base/slices.h"
#include "base/text.h"
#include "cairnn/ckpt/transform.h"
#include "cairnn/ckpt/writer.h"
#include "transform/other_parts.h"
#include "write/layout.h"

namespace cairnn::ckpt {
namespace {

constexpr char kNotAWeight[] = "only weights are averaged";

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

/// The mean of the scales with the last input's integers would be no input's mean.
void refuse_quantized(const Reader& checkpoint, const std::string& key) {
  const auto& tensors = checkpoint.tensors();
  for (auto next = std::ranges::upper_bound(tensors, key, {}, &TensorInfo::key);
       next != tensors.end() && next->key.starts_with(key); ++next) {
    if (next->key.find("scale", key.size()) == std::string::npos) continue;
    throw InputError(
        fmt::format("cannot average: {} in {} is quantized; average the unquantized "
                    "checkpoints, and quantize the result",
                    json_quoted(key), checkpoint.path().string()));
  }
}

/// What the result lacks of one input.
std::vector<LeftOut> not_averaged(const Reader& input, const Reader& last) {
  std::vector<LeftOut> found = not_numbers(input);
  for (const TensorInfo& tensor : input.tensors()) {
    if (tensor.role == Role::slot || tensor.role == Role::state)
      found.push_back({tensor.key, kNotAWeight});
    if (tensor.role != Role::weight || dtype_bits(tensor.dtype) == 0 ||
        can_round_into(tensor.dtype) || input.path() == last.path() ||
        input.load(tensor.key).bytes == last.load(tensor.key).bytes) {
      continue;
    }
    found.push_back({tensor.key, fmt::format("{} is not averaged, so the last input's values stand",
                                             dtype_name(tensor.dtype))});
  }
  for (const auto& [key, value] : input.scalars()) {
    if (input.find(key) == nullptr)
      found.push_back({key, "scalars and metadata are not kept", false});
  }
  for (const std::string& name : input.side_files()) {
    if (is_plain_file_name(name) && input.side_file(name) == last.side_file(name)) continue;
    found.push_back({name, "only the last input's own side files are kept", false});
  }
  return found;
}

void write_means(const Reader& last, std::map<std::string, HostTensor>& means, const Path& output) {
  // The keys are kept as they are, so the graph is put together here instead of being visited.
  const Contents& contents = Source::of(last).contents();
  ObjectGraph graph{.links = contents.links};
  for (const std::string& path : contents.objects) graph.nodes.push_back({.path = path});
  for (auto& [key, mean] : means) {
    graph.nodes.push_back({.kind = Node::Kind::tensor,
                           .path = key,
                           .how = {.file = "model"},
                           .dtype = mean.dtype,
                           .shape = mean.shape,
                           .slices = as_slices({mean.bytes.data(), mean.dtype, mean.shape}),
                           .role = Role::weight});
  }
  graph.order.resize(graph.nodes.size());
  std::iota(graph.order.begin(), graph.order.end(), 0);

  SaveOptions options{.step = std::max<std::int64_t>(last.step().value_or(0), 0),
                      .features = last.features()};
  for (const std::string& name : last.side_files()) {
    if (is_plain_file_name(name)) options.side_files[name] = last.side_file(name).value_or("");
  }
  const Plan plan = SlotLayout::plan_of(graph);
  Writer({.warn = [](const std::string&) {}}).save(plan, output, std::move(options)).wait();
}

}  // namespace

std::vector<LeftOut> average(const std::vector<Path>& checkpoints, const Path& output,
                             const Warn& warn) {
  if (checkpoints.empty()) throw InputError("there are no checkpoints to average");
  if (!names_in(system_files(), output).empty() || is_file(system_files(), output)) {
    throw InputError(output.string() + " exists; remove it, or choose another output");
  }
  const Reader last = Reader::open(checkpoints.back(), {.warn = warn});
  std::map<std::string, std::vector<double>> sums;
  for (const TensorInfo* weight : weights_of(last)) {
    if (can_round_into(weight->dtype)) {
      sums[weight->key];
    } else {
      refuse_quantized(last, weight->key);
    }
  }
  if (weights_of(last).empty()) {
    throw InputError(last.path().string() +
                     " has no weights to average; 'cairnn ckpt show' lists what it has");
  }
  std::vector<LeftOut> left_out;
  std::set<std::string> named;
  // One input is open at a time, so that there may be thousands.
  for (const Path& path : checkpoints) {
    const Reader input = &path == &checkpoints.back() ? last : Reader::open(path, {.warn = warn});
    check_same_weights(last, input);
    check_same_weights(input, last);
    if (input.side_file("vocab.json") != last.side_file("vocab.json")) {
      throw MismatchError(fmt::format("cannot average: {} and {} have different vocabularies",
                                      input.path().string(), last.path().string()));
    }
    add_weights(input, sums);
    for (LeftOut& one : not_averaged(input, last)) {
      if (named.insert(one.name).second) left_out.push_back(std::move(one));
    }
  }

  std::map<std::string, HostTensor> means;
  for (const TensorInfo* weight : weights_of(last)) {
    HostTensor& mean = means[weight->key] = last.load(weight->key);
    if (auto sum = sums.extract(weight->key)) {
      for (double& value : sum.mapped()) value /= static_cast<double>(checkpoints.size());
      round_into(mean.dtype, sum.mapped(), mean.bytes.data());
    }
  }
  for (const auto& [name, key] : last.ties()) {
    // Links go into the result as they are.
    if (means.contains(key) && !Source::of(last).contents().links.contains(name)) {
      means[name] = means[key];
    }
  }
  write_means(last, means, output);
  return left_out;
}

void average(const std::vector<Path>& checkpoints, const Path& output) {
  for (const LeftOut& one : average(checkpoints, output, {})) {
    if (!one.may_hold_tensors || one.reason == kNotAWeight) continue;
    emit({}, fmt::format("the average leaves out {}: {}", json_quoted(one.name), one.reason));
  }
}

}  // namespace cairnn::ckpt
