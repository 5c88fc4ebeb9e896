#include "logs/metric_log.h"

#include <ctime>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

namespace cairnn::logs {
namespace {

constexpr std::string_view kMetricsFile = "metrics.jsonl";
constexpr std::string_view kStepKey = R"({"step":)";

}  // namespace

MetricLog::MetricLog(const ckpt::HeldFolder& run, std::int64_t step, const Warn& warn)
    : lines_(run, kMetricsFile, warn),
      train_events_(run, "tensorboard_log/train", step, warn),
      valid_events_(run, "tensorboard_log/valid", step, warn) {
  cut_lines_after(run, step, warn);
}

void MetricLog::cut_lines_after(const ckpt::HeldFolder& run, std::int64_t step, const Warn& warn) {
  const std::filesystem::path path = run.path() / kMetricsFile;
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return;
  std::ifstream file(path, std::ios::binary);
  std::uintmax_t size = 0;
  std::uintmax_t kept = 0;
  bool ends_open = false;
  for (std::string line; std::getline(file, line);) {
    const bool open = file.eof();
    size += line.size() + (open ? 0 : 1);
    // A power failure can leave zeros in place of data. Lines of other programs are never dropped.
    const bool torn = line.find('\0') != std::string::npos ||
                      (open && kStepKey.starts_with(line.substr(0, kStepKey.size())));
    auto record = nlohmann::json::parse(line.starts_with(kStepKey) ? line : "", nullptr, false);
    const bool ours =
        record.is_object() && record["step"].is_number_integer() && record["split"].is_string();
    if (torn || (ours && record["step"] > step)) continue;
    if (ours) last_steps_[record["split"]] = record["step"];
    kept = size;
    ends_open = open;
  }
  if (file.is_open() && !file.bad()) cut_log(run, kMetricsFile, kept, warn);
  if (ends_open) lines_.append("\n");
}

void MetricLog::record(std::string_view split, std::int64_t step,
                       const std::vector<Metric>& metrics) {
  if (split == "train") train_events_.record(step, metrics);
  if (split == "valid") valid_events_.record(step, metrics);

  std::int64_t& last_step = last_steps_.try_emplace(std::string(split), -1).first->second;
  if (step <= last_step) return;
  last_step = step;
  nlohmann::ordered_json line = {{"step", step}, {"split", split}, {"time", std::time(nullptr)}};
  for (const Metric& metric : metrics) line[metric.name] = metric.value;
  lines_.append(line.dump() + "\n");
}

}  // namespace cairnn::logs
