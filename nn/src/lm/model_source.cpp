#include "lm/model_source.h"

#include <fmt/core.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "cairnn/core/error.h"
#include "graph/layout.h"
#include "lm/import/foreign_model.h"
#include "train/state_graph.h"

namespace cairnn::lm {
namespace {

std::vector<float> read_floats(const ckpt::Reader& checkpoint, const std::string& key,
                               const Shape& shape) {
  const ckpt::HostTensor tensor = checkpoint.load(key);
  if (tensor.dtype != ckpt::DType::f32 || tensor.shape != ckpt::Shape(shape.begin(), shape.end())) {
    throw InputError(fmt::format("{}: {} is {} {}, but its param.json calls for F32 {}",
                                 checkpoint.path().string(), key, ckpt::dtype_name(tensor.dtype),
                                 ckpt::shape_text(tensor.shape), shape.to_string()));
  }
  std::vector<float> values(shape.elements());
  std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
  return values;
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

SavedModel open_model(const ModelRequest& request) {
  ckpt::Reader checkpoint =
      ckpt::Reader::open(request.checkpoint.empty() ? request.run : request.checkpoint,
                         {.prefer_best = request.use == Use::scoring, .warn = request.warn});
  if (request.use == Use::scoring && request.checkpoint.empty() &&
      checkpoint.format() == "tensorflow") {
    checkpoint = open_recorded_best(request.run).value_or(checkpoint);
  }
  const bool as_saved = request.name_map.empty() && request.vocab_file.empty();
  return as_saved && is_native_model(checkpoint) ? read_native_model(checkpoint, request)
                                                 : read_foreign_model(checkpoint, request);
}

SavedModel read_native_model(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  SavedModel model{.checkpoint = checkpoint.path()};
  read_description(checkpoint, model);
  const std::string updates = fmt::format("{}/updates", train::kOptimizerKey);
  const bool with_adam = request.use == Use::training && checkpoint.find(updates) != nullptr;
  if (with_adam) {
    model.step = checkpoint.step().value_or(0);
    model.adam_updates = static_cast<std::int64_t>(checkpoint.load(updates).to_doubles().at(0));
  }
  const CharModel described(model.shape);
  const Layout layout(described);
  for (const Layout::Entry& entry : layout.entries()) {
    const auto read = [&](const std::string& key) {
      return read_floats(checkpoint, key, entry.parameter->shape);
    };
    SavedParameter& parameter = model.parameters[entry.path];
    parameter.values =
        read(request.use == Use::scoring ? checkpoint.averaged(entry.path).key : entry.path);
    if (!with_adam) continue;
    const std::string slots = fmt::format("{}/.slot/{}/", entry.path, train::kOptimizerKey);
    parameter.first_moment = read(slots + "m");
    parameter.second_moment = read(slots + "v");
  }
  return model;
}

}  // namespace cairnn::lm
