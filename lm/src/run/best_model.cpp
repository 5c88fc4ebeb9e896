#include "run/best_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cairnn/core/error.h"
#include "use/scoring.h"

namespace cairnn::lm {
namespace {

void visit_saved(const Module& module, const std::string& prefix, SavedModel& saved,
                 ckpt::Visitor& visitor) {
  for (const Parameter& parameter : module.parameters()) {
    visitor.tensor(parameter.name, {saved.parameters.at(prefix + parameter.name).values.data(),
                                    ckpt::DType::f32,
                                    {parameter.shape.begin(), parameter.shape.end()}});
  }
  for (const Module::Child& child : module.children()) {
    visitor.group(child.name, [&](ckpt::Visitor& inner) {
      visit_saved(*child.module, prefix + child.name + "/", saved, inner);
    });
  }
}

std::string settings_with_shape(const SavedModel& saved) {
  auto settings = nlohmann::ordered_json::parse(saved.settings);
  settings["model"] = cell_name(saved.shape.cell);
  settings["hidden_size"] = saved.shape.hidden_size;
  settings["num_layers"] = saved.shape.num_layers;
  settings["embedding_size"] = saved.shape.embedding_size;
  settings["vocab_size"] = saved.shape.vocab_size;
  return settings.dump(2) + "\n";
}

/// Another run may have taken the path since `saved` was read from it.
bool has_weights_of(const ckpt::Reader& checkpoint, const SavedModel& saved) {
  return std::ranges::equal(read_native_model(checkpoint, {}).parameters, saved.parameters,
                            [](const auto& a, const auto& b) {
                              return a.first == b.first && a.second.values == b.second.values;
                            });
}

}  // namespace

void require_vocabulary_covered(const SavedModel& saved, const text::Vocabulary& vocabulary) {
  for (const char32_t symbol : vocabulary.symbols()) {
    if (saved.vocabulary.find(symbol)) continue;
    throw InputError(fmt::format("{} cannot be this run's best model: it does not know {}",
                                 saved.checkpoint.string(), vocabulary.describe(symbol)));
  }
}

std::optional<train::Score> score_saved(Device& device, const SavedModel& saved,
                                        const text::Corpus& corpus, text::Range range,
                                        std::int64_t streams,
                                        const std::function<bool()>& interrupted) {
  require_vocabulary_covered(saved, corpus.vocabulary());
  std::vector<std::int32_t> model_ids;
  for (const char32_t symbol : corpus.vocabulary().symbols()) {
    model_ids.push_back(saved.vocabulary.find(symbol).value_or(0));
  }
  Ids ids{range.size, [&](std::int64_t position, std::span<std::int32_t> out) {
            corpus.read(range.begin + position, out);
            for (std::int32_t& id : out) id = model_ids[id];
          }};
  const LoadedModel loaded(device, saved);
  return score(loaded.bound(), std::move(ids), interrupted, streams);
}

void adopt_as_best(ckpt::Manager& manager, SavedModel& saved, double perplexity) {
  std::int64_t step = saved.step;
  try {
    const ckpt::Reader checkpoint = ckpt::Reader::open(saved.checkpoint);
    step = checkpoint.step().value_or(step);
    if (checkpoint.format() == "cairnn" && has_weights_of(checkpoint, saved)) {
      return manager.adopt_best(checkpoint, perplexity);
    }
  } catch (const ckpt::Error&) {  // its run has pruned it since it was read, which loses no weight
  }
  const CharModel model(saved.shape);
  ckpt::Object weights([&](ckpt::Visitor& visitor) { visit_saved(model, "", saved, visitor); });
  manager
      .save(ckpt::Plan(weights), {.step = step,
                                  .metric = perplexity,
                                  .side_files = {{"param.json", settings_with_shape(saved)},
                                                 {"vocab.json", saved.vocabulary.to_json()}},
                                  .adopted = true})
      .wait();
}

}  // namespace cairnn::lm
