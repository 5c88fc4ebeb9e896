#include "model/model_source.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cairnn/core/error.h"
#include "graph/layout.h"
#include "import/foreign_model.h"
#include "train/state/state_graph.h"

namespace cairnn::lm {
namespace {

std::string adam_updates_key() { return fmt::format("{}/updates", train::kOptimizerKey); }

bool takes_adam_state(const ckpt::Reader& checkpoint, Use use) {
  return use == Use::training && checkpoint.find(adam_updates_key()) != nullptr;
}

void read_description(const ckpt::Reader& checkpoint, SavedModel& model) {
  const std::string origin = checkpoint.path().string();
  model.settings = checkpoint.side_file("param.json").value_or("");
  try {
    const auto params = nlohmann::json::parse(model.settings);
    model.vocabulary = text::Vocabulary::from_json(
        checkpoint.side_file("vocab.json").value_or(""), origin + "/vocab.json",
        text::unit_of(params.value("encoding", "utf-8")));
    const std::optional<Cell> cell = parse_cell(params.at("model").get<std::string>());
    if (!cell) throw InputError(origin + "/param.json names a cell that this version lacks");
    model.shape = {*cell, model.vocabulary.size(), params.at("embedding_size"),
                   params.at("hidden_size"), params.at("num_layers")};
  } catch (const nlohmann::json::exception& error) {
    throw InputError(
        fmt::format("{}/param.json does not describe a character model: {}", origin, error.what()));
  }
}

}  // namespace

bool is_native_model(const ckpt::Reader& checkpoint) {
  return checkpoint.format() == "cairnn" && checkpoint.side_file("param.json") &&
         checkpoint.side_file("vocab.json");
}

ckpt::Reader open_checkpoint(const ModelRequest& request) {
  ckpt::Reader checkpoint =
      ckpt::Reader::open(request.checkpoint.empty() ? request.run : request.checkpoint,
                         {.prefer_best = request.use == Use::scoring, .warn = request.warn});
  if (request.use == Use::scoring && request.checkpoint.empty() &&
      checkpoint.format() == "tensorflow") {
    return open_recorded_best(request.run).value_or(checkpoint);
  }
  return checkpoint;
}

SavedModel open_model(const ModelRequest& request) {
  const ckpt::Reader checkpoint = open_checkpoint(request);
  const bool as_saved = request.name_map.empty() && request.vocab_file.empty();
  return as_saved && is_native_model(checkpoint) ? read_native_model(checkpoint, request)
                                                 : read_foreign_model(checkpoint, request);
}

SavedModel describe_native_model(const ckpt::Reader& checkpoint, Use use) {
  SavedModel model{.checkpoint = checkpoint.path()};
  read_description(checkpoint, model);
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

SavedModel read_native_model(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  SavedModel model = describe_native_model(checkpoint, request.use);
  WeightReader reader(checkpoint);
  const CharModel described(model.shape);
  const Layout layout(described);
  for (const Layout::Entry& entry : layout.entries()) {
    const Shape& shape = entry.parameter->shape;
    model.parameters[entry.path] =
        read_native_parameter(reader, request.use, entry.path, {shape.begin(), shape.end()});
  }
  reader.require_finite();
  return model;
}

}  // namespace cairnn::lm
