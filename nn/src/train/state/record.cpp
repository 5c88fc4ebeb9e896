#include "train/state/record.h"

#include <nlohmann/json.hpp>

#include "session/batch_runner.h"

namespace cairnn::train {

std::string record_text(nlohmann::ordered_json record, Progress& progress, const Metrics& unlogged,
                        const std::vector<std::string>& tunings) {
  progress.for_each_field([&](const char* name, const auto& value) { record[name] = value; });
  record["unlogged_loss_sum"] = unlogged.at(kLoss).sum;
  record["unlogged_predictions"] = unlogged.at(kLoss).count;
  for (const auto& [name, mean] : unlogged) {
    if (name != kLoss) record["unlogged_metrics"][name] = {mean.sum, mean.count};
  }
  record["replicas"] = tunings.size();
  record["device_tuning"] = tunings[0];
  if (tunings.size() > 1 && !tunings[0].empty()) record["replica_tunings"] = tunings;
  return record.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

Metrics saved_unlogged_metrics(const ckpt::Reader& checkpoint) {
  Metrics metrics{{kLoss, {}}};
  try {
    auto record = nlohmann::json::parse(checkpoint.side_file(kRecordFile).value_or(""));
    metrics[kLoss] = {record.at("unlogged_loss_sum"), record.at("unlogged_predictions")};
    for (const auto& item : record["unlogged_metrics"].items()) {
      const nlohmann::json& sum = item.value().at(0);  // JSON has null for what is not finite
      metrics[item.key()] = {sum.is_null() ? std::nan("") : sum.get<double>(), item.value().at(1)};
    }
  } catch (const nlohmann::json::exception&) {  // then the next point is over fewer steps
  }
  return metrics;
}

void keep_tuning(Device& device, const ReplicaGroup& replicas, const ckpt::Reader* checkpoint) {
  const std::string text = replicas.from_root(
      [&] { return checkpoint != nullptr ? checkpoint->side_file(kRecordFile).value_or("") : ""; });
  const auto record = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  for (const std::string& path :
       {"/replica_tunings/" + std::to_string(replicas.rank()), std::string("/device_tuning")}) {
    const nlohmann::json::json_pointer entry(path);
    if (record.contains(entry) && record[entry].is_string()) {
      return device.adopt_tuning(record[entry]);
    }
  }
}

}  // namespace cairnn::train
