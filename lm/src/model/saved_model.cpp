#include "model/saved_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "cairnn/core/phrase.h"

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
  others.tie_weights = shape.tied;
  others.tokenizer = *settings.tokenizer;
  return others;
}

std::vector<std::string> SavedModel::absent_parameters(const ModelShape& wanted) const {
  std::vector<std::string> absent;
  for (const auto& [path, its_shape] : parameter_shapes(wanted)) {
    if (!parameters.contains(path)) absent.push_back(path);
  }
  return absent;
}

std::vector<std::int32_t> SavedModel::ids_for(const Language& run) const {
  const auto refuse = [&](const std::string& cause) {
    throw InputError(
        fmt::format("{} cannot be this run's best model: {}", checkpoint.string(), cause));
  };
  if (*settings.examples != run.examples)
    refuse(phrase("it has `examples` {}", settings.text("examples")));
  if (vocabulary.subword_model() != run.vocabulary.subword_model())
    refuse("it has another tokenizer");
  std::vector<std::int32_t> ids(run.vocabulary.size());
  std::iota(ids.begin(), ids.end(), 0);
  for (std::size_t k = 0; k < run.vocabulary.symbols().size(); ++k) {
    const char32_t symbol = run.vocabulary.symbols()[k];
    const std::optional<std::int32_t> id = vocabulary.find(symbol);
    if (!id) refuse("it does not know " + run.vocabulary.describe(symbol));
    ids[k] = id.value_or(0);
  }
  return ids;
}

bool SavedModel::can_tie() const {
  const auto embedding = parameters.find(kEmbeddingWeight), output = parameters.find(kOutputWeight);
  return shape.tied || (embedding != parameters.end() && output != parameters.end() &&
                        embedding->second.values == output->second.values);
}

void SavedModel::set_tied(bool tied) {
  if (std::exchange(shape.tied, tied) && !tied)
    parameters[kOutputWeight] = parameters.at(kEmbeddingWeight);
  if (tied) parameters.erase(kOutputWeight);
}

Session SavedModel::session(Device& device) const {
  const auto model = std::make_shared<CharModel>(shape, Dropouts(), language());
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
