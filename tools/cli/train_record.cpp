#include "cli/train_record.h"

#include <nlohmann/json.hpp>

#include "cairnn/core/error.h"

namespace cairnn::cli {

TrainRecord TrainRecord::of(const ckpt::Reader& checkpoint) {
  try {
    const auto json = nlohmann::json::parse(checkpoint.side_file("record.json").value_or(""));
    TrainRecord record{.corpus_fingerprint = json.at("corpus_fingerprint"),
                       .corpus_size = json.at("corpus_size"),
                       .init_model = json.value("init_model", ""),
                       .init_dir = json.value("init_dir", ""),
                       .best_model = json.value("best_model", ""),
                       .more_epochs = json.value("more_epochs", std::int64_t{0})};
    if (json.contains("score_to_beat")) record.score_to_beat = json.at("score_to_beat");
    if (json.contains("continued_at_epoch")) {
      record.continued_at_epoch = json.at("continued_at_epoch");
    }
    return record;
  } catch (const nlohmann::json::exception&) {
    throw InputError(checkpoint.path().string() +
                     " was not saved by \"cairnn train\", so it cannot continue it; choose another "
                     "--output_dir, and give a character model as --init_model");
  }
}

std::string TrainRecord::to_json() const {
  nlohmann::ordered_json json = {{"corpus_fingerprint", corpus_fingerprint},
                                 {"corpus_size", corpus_size},
                                 {"init_model", init_model},
                                 {"best_model", best_model},
                                 {"more_epochs", more_epochs}};
  if (!init_dir.empty()) json["init_dir"] = init_dir;
  if (score_to_beat) json["score_to_beat"] = *score_to_beat;
  if (continued_at_epoch) json["continued_at_epoch"] = *continued_at_epoch;
  return json.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string TrainRecord::as_recorded(const std::string& path) {
  using Json = nlohmann::json;
  return Json::parse(Json(path).dump(-1, ' ', true, Json::error_handler_t::replace))
      .get<std::string>();
}

}  // namespace cairnn::cli
