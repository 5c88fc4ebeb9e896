#include "model/load_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "cairnn/core/error.h"

namespace cairnn::lm {
namespace {

using SavedPart = std::vector<float> SavedParameter::*;

/// Writes one part of each saved parameter over the top left corner of its place in `flat`.
void overlay(const SavedModel& saved, SavedPart part, const Layout& layout, Stream& stream,
             const Tensor& flat) {
  std::vector<float> host(flat.elements());
  stream.download(host.data(), flat.data, flat.bytes());
  stream.synchronize();
  const CharModel saved_model(saved.shape);
  const Layout saved_layout(saved_model);
  for (const Layout::Entry& from : saved_layout.entries()) {
    const auto found = saved.parameters.find(from.path);
    if (found == saved.parameters.end() || (found->second.*part).empty()) continue;
    const std::vector<float>& values = found->second.*part;
    const auto to = std::ranges::find(layout.entries(), from.path, &Layout::Entry::path);
    const Shape& shape = from.parameter->shape;
    if (to == layout.entries().end() || std::ssize(values) != shape.elements() ||
        shape[0] > to->parameter->shape[0] || shape.back() > to->parameter->shape.back()) {
      throw InputError(
          fmt::format("{}: {} does not fit the model", saved.checkpoint.string(), from.path));
    }
    const std::int64_t columns = shape.back();
    for (std::int64_t row = 0; row < shape.elements() / columns; ++row) {
      std::copy_n(&values[row * columns], columns,
                  &host[to->offset + row * to->parameter->shape.back()]);
    }
  }
  stream.upload(flat.data, host.data(), flat.bytes());
}

}  // namespace

LoadedModel::LoadedModel(Device& device, const SavedModel& saved)
    : device_(device),
      model_(saved.shape),
      layout_(model_),
      weights_{.values = Array(device, {layout_.elements()})} {
  if (const auto absent = absent_parameters(saved, layout_); !absent.empty()) {
    throw InputError(fmt::format("{} has no weights for {}", saved.checkpoint.string(),
                                 fmt::join(absent, ", ")));
  }
  overlay(saved, &SavedParameter::values, layout_, device.compute_stream(),
          weights_.values.tensor());
}

std::vector<std::string> absent_parameters(const SavedModel& saved, const Layout& layout) {
  std::vector<std::string> absent;
  for (const Layout::Entry& entry : layout.entries()) {
    if (!saved.parameters.contains(entry.path)) absent.push_back(entry.path);
  }
  return absent;
}

void warm_start(const SavedModel& saved, train::Learner& learner, train::Progress& progress) {
  Stream& stream = learner.device().compute_stream();
  const Layout& layout = learner.layout();
  train::Adam& adam = learner.adam();
  overlay(saved, &SavedParameter::values, layout, stream, learner.weights().values.tensor());
  overlay(saved, &SavedParameter::first_moment, layout, stream, adam.first_moment());
  overlay(saved, &SavedParameter::second_moment, layout, stream, adam.second_moment());
  stream.upload(&adam.state()->updates, &saved.adam_updates, sizeof saved.adam_updates);
  ++learner.weights().version;
  adam.reset_average();
  progress.step = progress.first_step = saved.step;
}

}  // namespace cairnn::lm
