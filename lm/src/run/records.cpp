#include "run/records.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cairnn/ckpt/run_files.h"
#include "cairnn/core/phrase.h"
#include "import/native.h"
#include "settings/saved_settings.h"
#include "train/state/record.h"

namespace cairnn::lm {
namespace {

// The key that tells our result.json from tensorflow-char-rnn's, and holds its version.
constexpr const char* kFormatKey = "cairnn_format";

std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

void keep_original(const std::filesystem::path& file, ckpt::FileSystem& files) {
  if (!is_regular_file(file)) return;
  const std::string contents = contents_of(file);
  std::filesystem::path copy = file.string() + ".orig";
  for (int number = 2; exists(copy); ++number) {
    if (contents_of(copy) == contents) return;
    copy = file.string() + ".orig" + std::to_string(number);
  }
  ckpt::replace_file(files, copy, contents);
}

template <class T>
std::optional<T> optional_at(const nlohmann::json& json, const char* key) {
  if (!json.contains(key) || json[key].is_null()) return std::nullopt;
  return json[key].get<T>();
}

}  // namespace

std::string RunResult::to_json() const {
  using Json = nlohmann::ordered_json;
  const auto path = [](const std::filesystem::path& x) { return x.empty() ? Json() : Json(x); };
  const auto number = [](std::optional<double> x) { return x ? Json(*x) : Json(); };
  const auto recorded = [&](const auto& x) { return version.empty() ? Json() : Json(x); };
  return file_text({{"params", settings_json(settings, vocab_size)},
                    {"encoding", *settings.encoding},
                    {"vocab_file", kVocabularyFile},
                    {"latest_model", path(latest_model)},
                    {"best_model", path(best_model)},
                    {"best_valid_ppl", number(best_valid_ppl)},
                    {"test_ppl", number(test_ppl)},
                    {"step", step},
                    {"finished", finished},
                    {"best_valid_bpc", number(best_valid_bpc)},
                    {"test_bpc", number(test_bpc)},
                    {"version", recorded(version)},
                    {"device", recorded(device)},
                    {"device_description", recorded(device_description)},
                    {"threads", recorded(threads)},
                    {"replicas", recorded(replicas)},
                    {kFormatKey, 1}});
}

std::optional<RunResult> read_result(const std::filesystem::path& folder) {
  const auto json = nlohmann::json::parse(contents_of(folder / kResultFile), nullptr, false);
  if (!json.is_object() || !json.contains(kFormatKey)) return std::nullopt;
  try {
    std::string fault;  // a run goes by its checkpoint's own settings
    Settings settings = read_saved_settings(json, kResultFile, &fault);
    settings.output_dir = folder;
    return RunResult{
        .settings = settings,
        .vocab_size = json.at("params").value("vocab_size", 0),
        .latest_model = optional_at<std::string>(json, "latest_model").value_or(""),
        .best_model = optional_at<std::string>(json, "best_model").value_or(""),
        .best_valid_ppl = optional_at<double>(json, "best_valid_ppl"),
        .test_ppl = optional_at<double>(json, "test_ppl"),
        .step = json.at("step"),
        .finished = json.at("finished"),
        .best_valid_bpc = optional_at<double>(json, "best_valid_bpc"),
        .test_bpc = optional_at<double>(json, "test_bpc"),
        .version = optional_at<std::string>(json, "version").value_or(""),
        .device = optional_at<std::string>(json, "device").value_or(""),
        .device_description = optional_at<std::string>(json, "device_description").value_or(""),
        .threads = optional_at<int>(json, "threads").value_or(0),
        .replicas = optional_at<int>(json, "replicas").value_or(0)};
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;  // it is derived from the checkpoints, so the run writes it again
  }
}

bool is_run_folder(const std::filesystem::path& folder) {
  return ckpt::has_own_checkpoints(folder) || read_result(folder);
}

void keep_originals(const ckpt::HeldFolder& folder) {
  for (const char* name : {kResultFile, kVocabularyFile, "metrics.jsonl"}) {
    keep_original(folder.path() / name, folder.files());
  }
}

RunOrigin RunOrigin::of(const ckpt::Reader& checkpoint) try {
  const auto json = nlohmann::json::parse(checkpoint.side_file(train::kRecordFile).value_or(""));
  return {.corpus_fingerprint = json.at("corpus_fingerprint"),
          .corpus_size = json.at("corpus_size"),
          .init_model = json.value("init_model", ""),
          .init_dir = json.value("init_dir", ""),
          .best_model = json.value("best_model", ""),
          .score_to_beat = optional_at<double>(json, "score_to_beat"),
          .more_epochs = json.value("more_epochs", std::int64_t{0}),
          .continued_at_epoch = optional_at<std::int64_t>(json, "continued_at_epoch"),
          .command_id = json.value("command_id", "")};
} catch (const nlohmann::json::exception&) {
  throw InputError(
      phrase("{} was not saved by \"cairnn train\", so it cannot continue it; choose another "
             "`output_dir`, and give a character model as `init_model`",
             checkpoint.path().string()));
}

nlohmann::ordered_json RunOrigin::to_json() const {
  nlohmann::ordered_json json = {{"corpus_fingerprint", corpus_fingerprint},
                                 {"corpus_size", corpus_size},
                                 {"init_model", init_model},
                                 {"best_model", best_model},
                                 {"more_epochs", more_epochs}};
  if (!init_dir.empty()) json["init_dir"] = init_dir;
  if (score_to_beat) json["score_to_beat"] = *score_to_beat;
  if (continued_at_epoch) json["continued_at_epoch"] = *continued_at_epoch;
  if (!command_id.empty()) json["command_id"] = command_id;
  return json;
}

}  // namespace cairnn::lm
