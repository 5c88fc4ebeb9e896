#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cairnn/lm/model.h"
#include "model/char_model.h"
#include "train/state/progress.h"
#include "train/step/learner.h"

namespace cairnn::lm {

struct SavedParameter {
  std::vector<float> values;
  std::vector<float> first_moment;  ///< Adam's; both are empty if it was not saved or not wanted
  std::vector<float> second_moment;
};

/// A language model of any origin, brought to one form in host memory.
struct SavedModel {
  std::filesystem::path checkpoint;
  ModelShape shape;
  text::Vocabulary vocabulary;
  Settings settings;  ///< those that its run recorded are given
  /// Why a recorded setting could not be read. The weights do without it; a run or a split do not.
  std::string settings_fault;
  /// By CharModel's paths, such as "rnn/weight_ih_l0", in the shapes that `shape` gives them. One
  /// that a name map leaves out is absent.
  std::map<std::string, SavedParameter> parameters;
  std::int64_t step = 0;
  std::int64_t adam_updates = 0;        ///< 0 without Adam's state
  std::optional<double> learning_rate;  ///< where it is part of that state, as in PyTorch

  static const SavedModel& of(const TrainedModel& model) { return *model.saved_; }
  /// Throws InputError for the settings' fault, if there is one.
  const Settings& whole_settings() const;
  /// `others`, with this model's shape and tokenizer given.
  Settings with_shape(Settings others) const;
  /// The paths of the parameters of a `wanted` model that it lacks.
  std::vector<std::string> absent_parameters(const ModelShape& wanted) const;
  Language language() const { return {vocabulary, *settings.examples}; }
  /// Its id for each of a run's. Throws InputError if it cannot read that run's text.
  std::vector<std::int32_t> ids_for(const Language& run) const;
  /// Whether its output layer's weight is the embedding, or equals it.
  bool can_tie() const;
  /// Keeps one of the two equal weights, or else a copy for each.
  void set_tied(bool tied);

  /// Throws InputError if it lacks a parameter.
  Session session(Device& device) const;
  /// Puts the weights, Adam's state and the step into a new run of the same shape. Its vocabulary
  /// may have grown: the new characters, like absent parameters, keep their initial weights.
  void warm_start(train::Learner& learner, train::Progress& progress) const;
};

}  // namespace cairnn::lm
