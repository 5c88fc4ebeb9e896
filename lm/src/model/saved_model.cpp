#include "model/saved_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "cairnn/core/error.h"

namespace cairnn::lm {
namespace {

using SavedPart = std::vector<float> SavedParameter::*;

/// Writes one part of each saved parameter over the top left corner of its place in `flat`.
void overlay(const SavedModel& saved, SavedPart part, const Layout& layout, Device& device,
             const Tensor& flat) {
  std::vector<float> host = to_host(device, flat).values;
  for (const auto& [path, shape] : parameter_shapes(saved.shape)) {
    const auto found = saved.parameters.find(path);
    if (found == saved.parameters.end() || (found->second.*part).empty()) continue;
    const std::vector<float>& values = found->second.*part;
    const auto to = std::ranges::find(layout.entries(), path, &Layout::Entry::path);
    const std::int64_t rows = shape.size() == 2 ? shape[0] : 1, columns = shape.back();
    if (to == layout.entries().end() || std::ssize(values) != rows * columns ||
        shape[0] > to->parameter->shape[0] || columns > to->parameter->shape.back()) {
      throw InputError(
          fmt::format("{}: {} does not fit the model", saved.checkpoint.string(), path));
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      std::copy_n(&values[row * columns], columns,
                  &host[to->offset + row * to->parameter->shape.back()]);
    }
  }
  device.compute_stream().upload(flat.data, host.data(), flat.bytes());
}

}  // namespace

const Settings& SavedModel::whole_settings() const {
  if (!settings_fault.empty()) throw InputError(settings_fault);
  return settings;
}

Settings SavedModel::with_shape(Settings others) const {
  others.model = shape.cell;
  others.hidden_size = shape.hidden_size;
  others.num_layers = shape.num_layers;
  others.embedding_size = shape.embedding_size;
  return others;
}

std::vector<std::string> SavedModel::absent_parameters(const ModelShape& wanted) const {
  std::vector<std::string> absent;
  for (const auto& [path, its_shape] : parameter_shapes(wanted)) {
    if (!parameters.contains(path)) absent.push_back(path);
  }
  return absent;
}

std::vector<std::int32_t> SavedModel::ids_for(const text::Vocabulary& run) const {
  std::vector<std::int32_t> ids;
  for (const char32_t symbol : run.symbols()) {
    const std::optional<std::int32_t> id = vocabulary.find(symbol);
    if (!id) {
      throw InputError(fmt::format("{} cannot be this run's best model: it does not know {}",
                                   checkpoint.string(), run.describe(symbol)));
    }
    ids.push_back(*id);
  }
  return ids;
}

Session SavedModel::session(Device& device) const {
  const auto model = std::make_shared<CharModel>(shape);
  Session loaded = SessionState::zeros(device, *model);
  SessionState::of(loaded)->owned_model = model;
  if (const auto absent = absent_parameters(shape); !absent.empty()) {
    throw InputError(
        fmt::format("{} has no weights for {}", checkpoint.string(), fmt::join(absent, ", ")));
  }
  for (const auto& [path, parameter] : parameters) loaded.set_parameter(path, parameter.values);
  return loaded;
}

void SavedModel::warm_start(train::Learner& learner, train::Progress& progress) const {
  Device& device = learner.device();
  const Layout& layout = learner.layout();
  train::Adam& adam = learner.adam();
  overlay(*this, &SavedParameter::values, layout, device, learner.weights().values.tensor());
  overlay(*this, &SavedParameter::first_moment, layout, device, adam.first_moment());
  overlay(*this, &SavedParameter::second_moment, layout, device, adam.second_moment());
  device.compute_stream().upload(&adam.state()->updates, &adam_updates, sizeof adam_updates);
  ++learner.weights().version;
  adam.reset_average();
  progress.step = progress.first_step = step;
}

}  // namespace cairnn::lm
