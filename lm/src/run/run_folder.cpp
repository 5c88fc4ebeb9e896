#include "run/run_folder.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string_view>
#include <vector>

#include "cairnn/ckpt/reader.h"

namespace cairnn::lm {
namespace {

namespace fs = std::filesystem;
using ResultJson = nlohmann::ordered_json;

// The key that tells our result.json from tensorflow-char-rnn's, and holds its version.
constexpr const char* kFormatKey = "cairnn_format";

std::string contents_of(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

template <class Predicate>
bool any_checkpoint_entry(const fs::path& folder, const Predicate& matches) {
  for (const char* part : {"save_model", "best_model"}) {
    if (!fs::is_directory(folder / part)) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / part)) {
      const std::string name = entry.path().filename();
      if ((name.starts_with("model-") || name.starts_with(".model-")) && matches(entry))
        return true;
    }
  }
  return false;
}

/// "model-<step>", spelt as we spell it: a user's copy under another name is no part of the run.
bool is_managed_name(const fs::path& path) {
  const std::string name = path.filename();
  const std::string digits = name.substr(name.find('-') + 1);
  return name == "model-" + std::to_string(std::strtoull(digits.c_str(), nullptr, 10));
}

void keep_original(const fs::path& file, ckpt::FileSystem& files) {
  if (!fs::is_regular_file(file)) return;
  const std::string contents = contents_of(file);
  fs::path copy = file.string() + ".orig";
  for (int number = 2; fs::exists(copy); ++number) {
    if (contents_of(copy) == contents) return;
    copy = file.string() + ".orig" + std::to_string(number);
  }
  replace_file(copy, contents, files);
}

/// Ours in `folder`, which need not exist.
std::vector<ckpt::CheckpointInfo> undamaged_checkpoints(const fs::path& folder) {
  std::vector<ckpt::CheckpointInfo> found;
  if (fs::is_directory(folder)) found = ckpt::list_checkpoints(folder);
  std::erase_if(found, [](const ckpt::CheckpointInfo& info) {
    return !info.damage.empty() || !fs::is_directory(info.path) || !is_managed_name(info.path);
  });
  return found;
}

}  // namespace

std::string RunResult::to_json() const {
  const auto or_null = [](const auto& value, bool present) {
    return present ? ResultJson(value) : ResultJson();
  };
  const ResultJson json = {
      {"params", ResultJson::parse(params)},
      {"encoding", encoding},
      {"vocab_file", "vocab.json"},
      {"latest_model", or_null(latest_model, !latest_model.empty())},
      {"best_model", or_null(best_model, !best_model.empty())},
      {"best_valid_ppl", or_null(best_valid_ppl.value_or(0), best_valid_ppl.has_value())},
      {"test_ppl", or_null(test_ppl.value_or(0), test_ppl.has_value())},
      {"step", step},
      {"finished", finished},
      {kFormatKey, 1}};
  return json.dump(2, ' ', true) + "\n";
}

void RunResult::look_up_checkpoints(const fs::path& folder) {
  latest_model.clear();
  best_model.clear();
  // A run may keep thousands, so they are all read only if the newest name is of no use.
  const std::optional<fs::path> newest = ckpt::latest_checkpoint(folder / "save_model");
  std::vector<ckpt::CheckpointInfo> recent = undamaged_checkpoints(newest.value_or(""));
  if (recent.empty()) recent = undamaged_checkpoints(folder / "save_model");
  if (!recent.empty()) {
    latest_model = "save_model" / recent.back().path.filename();
    step = recent.back().step.value_or(0);
  }
  for (const ckpt::CheckpointInfo& info : undamaged_checkpoints(folder / "best_model")) {
    if (info.metric && (best_model.empty() || info.metric < best_valid_ppl)) {
      best_model = "best_model" / info.path.filename();
      best_valid_ppl = info.metric;
    }
  }
}

std::optional<RunResult> read_result(const fs::path& folder) {
  const ResultJson json = ResultJson::parse(contents_of(folder / "result.json"), nullptr, false);
  if (!json.is_object() || !json.contains(kFormatKey)) return std::nullopt;
  const auto text = [&](const char* key) {
    return json.at(key).is_null() ? "" : json.at(key).get<std::string>();
  };
  const auto number = [&](const char* key) {
    return json.at(key).is_null() ? std::nullopt : std::optional(json.at(key).get<double>());
  };
  try {
    return RunResult{.params = json.at("params").dump(),
                     .encoding = text("encoding"),
                     .latest_model = text("latest_model"),
                     .best_model = text("best_model"),
                     .best_valid_ppl = number("best_valid_ppl"),
                     .test_ppl = number("test_ppl"),
                     .step = json.at("step"),
                     .finished = json.at("finished")};
  } catch (const ResultJson::exception&) {
    return std::nullopt;  // it is derived from the checkpoints, so the run writes it again
  }
}

bool has_own_checkpoints(const fs::path& folder) {
  return any_checkpoint_entry(folder, [](const fs::directory_entry& entry) {
    // A save of a step that was saved before may have been cut off with the old one out of the way.
    return entry.is_directory() &&
           (!entry.path().has_extension() || entry.path().extension() == ".replaced");
  });
}

bool has_tensorflow_checkpoints(const fs::path& folder) {
  return any_checkpoint_entry(folder, [](const fs::directory_entry& entry) {
    return entry.path().extension() == ".index";
  });
}

bool is_checkpoint_folder(const fs::path& folder) {
  std::error_code absent;
  const auto is_checkpoint = [&](const fs::path& path) {
    return fs::exists(path / "manifest.json", absent) &&
           fs::exists(path / "model.safetensors", absent);
  };
  return is_checkpoint(folder) ||
         std::ranges::any_of(fs::directory_iterator(folder, absent), [&](const fs::path& entry) {
           return entry.filename().string().starts_with("model-") && is_checkpoint(entry);
         });
}

bool is_checkpoint_of(const fs::path& run, const fs::path& checkpoint) {
  return any_checkpoint_entry(run, [&](const fs::directory_entry& entry) {
    std::error_code absent;
    return entry.is_directory() && (fs::equivalent(entry, checkpoint, absent) ||
                                    fs::equivalent(entry, checkpoint.parent_path(), absent));
  });
}

void keep_originals(const ckpt::HeldFolder& folder) {
  for (const char* name : {"result.json", "vocab.json", "metrics.jsonl"}) {
    keep_original(folder.path() / name, folder.files());
  }
}

void replace_file(const fs::path& path, const std::string& contents, ckpt::FileSystem& files) {
  const fs::path temporary = path.parent_path() / ("." + path.filename().string() + ".cairnn-tmp");
  remove_file(temporary, files);
  {
    const std::unique_ptr<ckpt::WriteFile> file = files.create(temporary, false);
    file->append(std::as_bytes(std::span(contents)));
    file->finish(contents.size());
    file->sync();
  }
  files.rename(temporary, path);
  files.sync_dir(path.parent_path());
}

void remove_file(const fs::path& path, ckpt::FileSystem& files) {
  try {
    files.remove(path);
  } catch (const ckpt::IoError& error) {
    if (error.code() != ENOENT) throw;
  }
}

}  // namespace cairnn::lm
