#include "import/native.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cairnn/core/error.h"
#include "cairnn/text/json_text.h"
#include "data/data_files.h"
#include "settings/saved_settings.h"
#include "settings/tokenizer_choice.h"
#include "train/state/state_graph.h"

namespace cairnn::lm {
namespace {

std::string adam_updates_key() { return fmt::format("{}/updates", train::kOptimizerKey); }

bool takes_adam_state(const ckpt::Reader& checkpoint, Use use) {
  return use == Use::training && checkpoint.find(adam_updates_key()) != nullptr;
}

struct Feature {
  std::string_view name;
  bool (*applies)(const Settings&);
};

constexpr Feature kFeatures[] = {
    {"several_files",
     [](const Settings& s) {
       std::error_code absent;
       return s.data_file->size() > 1 || std::filesystem::is_directory(s.data_file->at(0), absent);
     }},
    {"held_out_files",
     [](const Settings& s) { return !s.valid_file->empty() || !s.test_file->empty(); }},
    {"examples", [](const Settings& s) { return *s.examples != text::Examples::none; }},
    {"subwords", has_subwords},
    {"tied_weights", [](const Settings& s) { return *s.tie_weights; }},
    {"locked_dropout", [](const Settings& s) { return *s.locked_dropout; }},
};

void require_known_features(const ckpt::Reader& checkpoint) {
  for (const std::string& name : checkpoint.features()) {
    if (std::ranges::count(kFeatures, name, &Feature::name) > 0) continue;
    throw InputError(
        fmt::format("{} has the feature \"{}\", which this release lacks; use a later one",
                    checkpoint.path().string(), name));
  }
}

}  // namespace

text::Vocabulary parse_vocabulary(const std::string& bytes, const std::string& origin,
                                  const Settings& settings) {
  return has_subwords(settings)
             ? text::Vocabulary::of_subwords(bytes, origin)
             : text::Vocabulary::from_json(bytes, origin, text::unit_of(*settings.encoding));
}

std::map<std::string, std::string> vocabulary_files(const text::Vocabulary& vocabulary) {
  std::map<std::string, std::string> files = {{kVocabularyFile, vocabulary.to_json()}};
  if (!vocabulary.subword_model().empty()) files[kTokenizerFile] = vocabulary.subword_model();
  return files;
}

std::vector<std::string> features_of(const Settings& settings) {
  std::vector<std::string> names;
  for (const Feature& feature : kFeatures) {
    if (feature.applies(settings)) names.emplace_back(feature.name);
  }
  return names;
}

bool is_native_model(const ckpt::Reader& checkpoint) {
  return checkpoint.format() == "cairnn" && checkpoint.side_file(kSettingsFile) &&
         checkpoint.side_file(kVocabularyFile);
}

bool is_export_folder(const std::filesystem::path& folder) {
  if (!is_regular_file(folder / "config.json")) return false;
  return nlohmann::json::parse(std::ifstream(folder / "config.json"), nullptr, false)
      .contains(kExportKey);
}

SavedModel describe_native_model(const ckpt::Reader& checkpoint, Use use) {
  require_known_features(checkpoint);
  SavedModel model{.checkpoint = checkpoint.path()};
  const std::string origin = checkpoint.path() / kSettingsFile;
  Settings& settings = model.settings = read_saved_settings(
      text::parse_json(checkpoint.side_file(kSettingsFile).value_or(""), origin), origin,
      &model.settings_fault);
  if (!settings.model.given() || !settings.embedding_size.given() ||
      !settings.hidden_size.given() || !settings.num_layers.given() ||
      (*settings.tie_weights && *settings.embedding_size != *settings.hidden_size)) {
    throw InputError(fmt::format("{} does not describe a character model of this version{}{}",
                                 origin, model.settings_fault.empty() ? "" : ": ",
                                 model.settings_fault));
  }
  follow_moved_data(settings, checkpoint);
  const char* name = has_subwords(settings) ? kTokenizerFile : kVocabularyFile;
  model.vocabulary =
      parse_vocabulary(checkpoint.side_file(name).value_or(""), checkpoint.path() / name, settings);
  model.shape = {*settings.model,       model.vocabulary.size(), *settings.embedding_size,
                 *settings.hidden_size, *settings.num_layers,    *settings.tie_weights};
  if (takes_adam_state(checkpoint, use)) {
    model.step = checkpoint.step().value_or(0);
    model.adam_updates =
        static_cast<std::int64_t>(checkpoint.load(adam_updates_key()).to_doubles().at(0));
  }
  return model;
}

SavedParameter read_native_parameter(WeightReader& reader, Use use, const std::string& path,
                                     const ckpt::Shape& shape) {
  const ckpt::Reader& checkpoint = reader.checkpoint();
  const auto fitting = [&](const std::string& key) {
    const ckpt::TensorInfo& tensor = checkpoint.tensor(key);
    if (tensor.dtype == ckpt::DType::f32 && tensor.shape == shape) return key;
    throw InputError(fmt::format("{}: {} is {} {}, but its param.json calls for F32 {}",
                                 checkpoint.path().string(), key, ckpt::dtype_name(tensor.dtype),
                                 ckpt::shape_text(tensor.shape), ckpt::shape_text(shape)));
  };
  SavedParameter parameter{
      reader.weights(fitting(use == Use::scoring ? checkpoint.averaged(path).key : path))};
  if (takes_adam_state(checkpoint, use)) {
    const std::string slots = fmt::format("{}/.slot/{}/", path, train::kOptimizerKey);
    parameter.first_moment = reader.moments(fitting(slots + "m"));
    parameter.second_moment = reader.moments(fitting(slots + "v"));
  }
  return parameter;
}

SavedModel read_native_model(const ckpt::Reader& checkpoint, Use use) {
  SavedModel model = describe_native_model(checkpoint, use);
  WeightReader reader(checkpoint);
  for (const auto& [path, shape] : parameter_shapes(model.shape)) {
    model.parameters[path] = read_native_parameter(reader, use, path, shape);
  }
  reader.require_finite();
  return model;
}

}  // namespace cairnn::lm
