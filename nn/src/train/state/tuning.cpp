#include "train/state/tuning.h"

#include <nlohmann/json.hpp>

namespace cairnn::train {

void record_tunings(const std::vector<std::string>& tunings, nlohmann::ordered_json& record) {
  record["device_tuning"] = tunings[0];
  if (tunings.size() > 1 && !tunings[0].empty()) record["replica_tunings"] = tunings;
}

void keep_tuning(Device& device, const ReplicaGroup& replicas, const ckpt::Reader* checkpoint) {
  const std::string text = replicas.from_root([&] {
    return checkpoint != nullptr ? checkpoint->side_file("record.json").value_or("") : "";
  });
  // Other programs' checkpoints have no record, or one of their own.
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
