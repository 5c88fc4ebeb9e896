// The vocabulary and settings that lie beside a foreign checkpoint.

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cairnn/ckpt/plain_pickle.h"
#include "cairnn/core/cell.h"
#include "cairnn/core/phrase.h"
#include "cairnn/text/json_text.h"
#include "import/meta_graph.h"
#include "import/native.h"
#include "import/offer.h"
#include "settings/saved_settings.h"
#include "settings/tokenizer_choice.h"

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

/// The flags that char-rnn-tensorflow saved. The weights do without them, so a fault is no error.
std::optional<ckpt::PlainValue> read_config_pickle(
    const std::vector<std::filesystem::path>& folders, const ModelRequest& request) {
  const auto path = find_run_file(folders, "config.pkl", false);
  if (!path) return {};
  std::string fault = path->string() + " is not a pickle";
  try {
    if (auto config = ckpt::read_plain_pickle(*path)) return config;
  } catch (const ckpt::Error& error) {
    fault = error.what();
  }
  warn_of(request, fault + "; going by the weights alone");
  return {};
}

/// NaN if there is none.
double number_in(const ckpt::PlainValue& config, std::string_view name) {
  const ckpt::PlainValue* value = config.find(name);
  if (value != nullptr && value->kind == ckpt::PlainValue::Kind::integer)
    return static_cast<double>(value->integer);
  return value != nullptr && value->kind == ckpt::PlainValue::Kind::real ? value->real
                                                                         : std::nan("");
}

/// A later run in the same folder replaces config.pkl and the vocabulary before it saves any
/// weights. And a fork that uses one cell for all its layers saves just the first.
void compare_with_config(const ckpt::PlainValue& config, Assembled& found) {
  const ModelShape& shape = found.model.shape;
  const auto note = [&](const char* name, const auto& recorded, const auto& ours) {
    found.differences.push_back(
        fmt::format("config.pkl has {} {} where the weights have {}", name, recorded, ours));
  };
  const std::string_view cell = describe(shape.cell).family;
  const ckpt::PlainValue* model = config.find("model");
  if (model != nullptr && model->text != cell) note("model", model->text, cell);
  for (const auto& [name, ours] : {std::pair{"rnn_size", shape.hidden_size},
                                   {"num_layers", shape.num_layers},
                                   {"vocab_size", shape.vocab_size}}) {
    const double recorded = number_in(config, name);
    if (!std::isnan(recorded) && recorded != static_cast<double>(ours)) note(name, recorded, ours);
  }
}

/// char-rnn-tensorflow's flags under our names, as far as they mean the same.
Settings save_folder_settings(const std::vector<std::filesystem::path>& folders,
                              const ModelRequest& request, Assembled& found) {
  Settings settings{.newlines = Newlines::keep};
  if (found.model.learning_rate) settings.learning_rate = *found.model.learning_rate;
  const std::optional<ckpt::PlainValue> config = read_config_pickle(folders, request);
  if (!config) return settings;
  compare_with_config(*config, found);
  for (const auto& [theirs, ours] : {std::pair{"batch_size", &Settings::batch_size},
                                     {"seq_length", &Settings::num_unrollings}}) {
    const double count = number_in(*config, theirs);
    if (count >= 1 && count <= 1 << 20) settings.*ours = static_cast<std::int64_t>(count);
  }
  if (const double norm = number_in(*config, "grad_clip"); norm > 0 && std::isfinite(norm))
    settings.max_grad_norm = norm;
  return settings;
}

std::optional<float> forget_bias_in_meta_file(const std::filesystem::path& path) {
  if (!is_regular_file(path)) return {};
  std::string graph(std::min<std::uintmax_t>(file_size(path), kMaxGraphBytes), '\0');
  graph.resize(
      std::ifstream(path, std::ios::binary).read(graph.data(), std::ssize(graph)).gcount());
  return forget_bias_in_graph(graph);
}

[[noreturn]] void ask_for_vocabulary(const SavedModel& model, std::string_view usual_name) {
  constexpr std::int64_t kPythonPrintable = 100;
  throw NoVocabulary(phrase(
      R"({} has no {} beside it; give `vocab_file` a JSON file or a pickle that numbers its {} )"
      R"(characters, such as {{"a": 0, "b": 1}}{})",
      model.checkpoint.string(), usual_name, model.shape.vocab_size,
      model.shape.vocab_size != kPythonPrintable
          ? ""
          : ". If they are Python's string.printable, as in char-rnn.pytorch: python3 -c 'import "
            "json, string; print(json.dumps(string.printable))' > vocab.json"));
}

}  // namespace

float recorded_forget_bias(const ckpt::Reader& checkpoint, const ModelRequest& request) {
  nlohmann::json settings =
      tensorflow_settings(folders_around(checkpoint.path(), request.init_dir));
  if (settings["forget_bias"].is_number()) return settings["forget_bias"];
  const std::string graph = checkpoint.path().string() + ".meta";
  if (const auto bias = forget_bias_in_meta_file(graph)) return *bias;
  const bool is_port = tensorflow_program(checkpoint) == TensorFlowProgram::char_rnn_tensorflow;
  // A copy in another format has lost its graph, and a graph without it may have been cut.
  const bool is_as_saved = checkpoint.format() == "tensorflow" && !std::filesystem::exists(graph);
  const int usual = is_port ? 1 : 0;
  if (!is_as_saved || (!is_port && settings["model"] != "lstm")) {
    warn_of(
        request,
        fmt::format(R"({} does not record its forget bias; taking it to be {}, as in {}. For )"
                    R"(another, put {{"params": {{"forget_bias": {}}}}} in the run's result.json)",
                    checkpoint.path().string(), usual,
                    is_port ? "char-rnn-tensorflow" : "tensorflow-char-rnn", 1 - usual));
  }
  return static_cast<float>(usual);
}

void read_run_files(const ckpt::Reader& checkpoint, const ModelRequest& request, Assembled& found) {
  SavedModel& model = found.model;
  const auto folders = folders_around(checkpoint.path(), request.init_dir);
  const std::optional<TensorFlowProgram> program = tensorflow_program(checkpoint);
  const bool save_folder = program == TensorFlowProgram::char_rnn_tensorflow;
  Settings& settings = model.settings =
      save_folder ? save_folder_settings(folders, request, found)
                  : read_saved_settings(
                        program ? tensorflow_settings(folders) : settings_beside(folders.front()),
                        "the settings of " + checkpoint.path().string(), &model.settings_fault);
  // A vocab.json that happens to lie there may be another model's.
  std::optional<text::Vocabulary> embedded;
  if (request.vocab_file.empty())
    embedded = embedded_vocabulary(checkpoint, model.shape.vocab_size);
  if (embedded) {
    model.vocabulary = std::move(*embedded);
  } else {
    const std::string usual_name = save_folder              ? "chars_vocab.pkl"
                                   : has_subwords(settings) ? kTokenizerFile
                                                            : kVocabularyFile;
    const auto file = request.vocab_file.empty()
                          ? find_run_file(folders, usual_name, program.has_value())
                          : request.vocab_file;
    if (!file) ask_for_vocabulary(model, usual_name);
    model.vocabulary = load_vocabulary(*file, *settings.encoding);
    if (!model.vocabulary.subword_model().empty()) settings.tokenizer = file->string();
    if (model.vocabulary.unit() == text::Unit::byte) {
      settings.encoding = "bytes";
      if (!settings.newlines.given()) settings.newlines = Newlines::keep;
    }
  }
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
