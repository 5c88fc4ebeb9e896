// The vocabulary and settings that lie beside a foreign checkpoint.

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cairnn/core/error.h"
#include "lm/export.h"
#include "lm/import/foreign_model.h"
#include "lm/import/meta_graph.h"
#include "text/json_text.h"

namespace cairnn::lm {
namespace {

/// Nearest first.
std::vector<std::filesystem::path> folders_around(const std::filesystem::path& checkpoint,
                                                  const std::filesystem::path& run) {
  std::vector folders = {std::filesystem::absolute(checkpoint).lexically_normal().parent_path()};
  if (std::filesystem::is_directory(checkpoint)) folders.insert(folders.begin(), checkpoint);
  const std::filesystem::path parent = folders.back();
  if (parent.filename() == "save_model" || parent.filename() == "best_model") {
    folders.push_back(parent.parent_path());
  }
  if (!run.empty()) folders.push_back(run);
  return folders;
}

/// Once a TensorFlow run has been continued, the files that describe it are the .orig copies.
std::optional<std::filesystem::path> find_run_file(
    const std::vector<std::filesystem::path>& folders, const std::string& name, bool original) {
  for (const std::filesystem::path& folder : folders) {
    if (original && is_regular_file(folder / (name + ".orig"))) return folder / (name + ".orig");
    if (is_regular_file(folder / name)) return folder / name;
  }
  return {};
}

nlohmann::json read_json_object(const std::filesystem::path& path) {
  nlohmann::json json = text::parse_json(text::read_json_text(path, "latin-1"), path.string());
  return json.is_object() ? json : nlohmann::json::object();
}

std::string text_at(const nlohmann::json& object, const char* key, const std::string& absent = {}) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : absent;
}

nlohmann::json tensorflow_settings(const std::vector<std::filesystem::path>& folders) {
  nlohmann::json settings = nlohmann::json::object();
  if (const auto path = find_run_file(folders, "result.json", true)) {
    nlohmann::json result = read_json_object(*path);
    if (result["params"].is_object()) settings = result["params"];
    settings["encoding"] = text_at(result, "encoding", "utf-8");
  }
  settings["newlines"] = "keep";
  return settings;
}

/// Those of an export, or of the checkpoint of ours that a bare model.safetensors is part of.
nlohmann::json settings_beside(const std::filesystem::path& folder) {
  if (exists(folder / "manifest.json") && exists(folder / "param.json")) {
    return read_json_object(folder / "param.json");
  }
  return is_export_folder(folder) ? read_json_object(folder / "config.json")
                                  : nlohmann::json::object();
}

std::optional<float> forget_bias_in_meta_file(const std::filesystem::path& path) {
  if (!is_regular_file(path)) return {};
  std::string graph(std::min<std::uintmax_t>(file_size(path), kMaxGraphBytes), '\0');
  graph.resize(
      std::ifstream(path, std::ios::binary).read(graph.data(), std::ssize(graph)).gcount());
  return forget_bias_in_graph(graph);
}

[[noreturn]] void ask_for_vocabulary(const SavedModel& model) {
  constexpr std::int64_t kPythonPrintable = 100;
  throw InputError(fmt::format(
      R"({} has no vocab.json beside it; give --vocab_file a JSON file that numbers its {} )"
      R"(characters, such as {{"a": 0, "b": 1}}{})",
      model.checkpoint.string(), model.shape.vocab_size,
      model.shape.vocab_size != kPythonPrintable
          ? ""
          : ". If they are Python's string.printable, as in char-rnn.pytorch: python3 -c 'import "
            "json, string; print(json.dumps(string.printable))' > vocab.json"));
}

}  // namespace

float recorded_forget_bias(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  nlohmann::json settings = tensorflow_settings(folders_around(checkpoint.path(), request.run));
  if (settings["forget_bias"].is_number()) return settings["forget_bias"];
  if (const auto bias = forget_bias_in_meta_file(checkpoint.path().string() + ".meta"))
    return *bias;
  if (settings["model"] != "lstm") {
    warn_of(
        request,
        fmt::format(
            R"({} does not record its forget bias; taking it to be 0, as in tensorflow-char-rnn. For )"
            R"(TensorFlow's default, put {{"params": {{"forget_bias": 1}}}} in the run's result.json)",
            checkpoint.path().string()));
  }
  return 0;
}

void read_run_files(const ckpt::Reader& checkpoint, const ModelRequest& request,
                    SavedModel& model) {
  const auto folders = folders_around(checkpoint.path(), request.run);
  const bool tensorflow = is_tensorflow_char_rnn(checkpoint);
  const nlohmann::json settings =
      tensorflow ? tensorflow_settings(folders) : settings_beside(folders.front());
  model.settings = settings.dump();
  // A vocab.json that happens to lie there may be another model's.
  if (request.vocab_file.empty()) {
    if (auto embedded = embedded_vocabulary(checkpoint, model.shape.vocab_size)) {
      model.vocabulary = std::move(*embedded);
      return;
    }
  }
  const auto vocabulary = request.vocab_file.empty()
                              ? find_run_file(folders, "vocab.json", tensorflow)
                              : request.vocab_file;
  if (!vocabulary) ask_for_vocabulary(model);
  model.vocabulary = text::Vocabulary::load(*vocabulary, text_at(settings, "encoding", "utf-8"));
}

std::optional<ckpt::Reader> open_recorded_best(const std::filesystem::path& run) {
  const auto result = find_run_file({run}, "result.json", true);
  if (!result) return {};
  // The path is relative to wherever training was started, perhaps on Windows.
  std::string recorded = text_at(read_json_object(*result), "best_model");
  std::ranges::replace(recorded, '\\', '/');
  const std::filesystem::path stale = recorded;
  const std::filesystem::path prefix = run / stale.parent_path().filename() / stale.filename();
  if (!std::filesystem::exists(prefix.string() + ".index")) return {};
  try {
    const ckpt::Reader best = ckpt::Reader::open(prefix);
    best.verify();
    return best;
  } catch (const ckpt::DamagedError&) {
    return {};  // the caller's own search warns of it
  }
}

}  // namespace cairnn::lm
