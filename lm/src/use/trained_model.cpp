#include <fstream>
#include <nlohmann/json.hpp>

#include "cairnn/backends/backends.h"
#include "cairnn/ckpt/run_files.h"
#include "cairnn/core/cell.h"
#include "cairnn/core/phrase.h"
#include "cairnn/text/text_reader.h"
#include "file_errors.h"
#include "import/native.h"
#include "import/open_model.h"
#include "settings/saved_settings.h"
#include "settings/tokenizer_choice.h"

namespace cairnn::lm {
namespace {

constexpr const char* kOnnxFile = "model.onnx";

std::string export_config(const SavedModel& model) {
  return file_text({{"model", describe(model.shape.cell).name},
                    {"vocab_size", model.shape.vocab_size},
                    {"embedding_size", model.shape.embedding_size},
                    {"hidden_size", model.shape.hidden_size},
                    {"num_layers", model.shape.num_layers},
                    {"encoding", model.vocabulary.unit() == text::Unit::byte ? "bytes" : "utf-8"},
                    {"examples", model.settings.text("examples")},
                    {"tokenizer", has_subwords(model.settings) ? kTokenizerFile : "chars"},
                    {"tie_weights", model.shape.tied},
                    {kExportKey, 1}});
}

bool holds_onnx_export(const std::filesystem::path& folder) {
  // Each of our ONNX files starts with its format's version and then its producer.
  constexpr std::string_view kStart =
      "\x08\x08\x12\x06"
      "cairnn";
  std::string start(kStart.size(), '\0');
  std::ifstream(folder / kOnnxFile, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kStart;
}

/// Whether the folder's vocab.json was made from the tokenizer beside it.
bool lists_its_subwords(const std::filesystem::path& folder) try {
  return text::load_subwords(folder / kTokenizerFile).to_json() ==
         text::read_small_text(folder / kVocabularyFile);
} catch (const InputError&) {
  return false;
}

/// Makes the folder, unless one of `files` or of the vocabulary's is there and is not from an
/// export of that kind.
void prepare_folder(const std::filesystem::path& folder, const text::Vocabulary& vocabulary,
                    std::vector<std::string> files,
                    bool (*holds_export)(const std::filesystem::path&)) {
  for (const auto& file : vocabulary_files(vocabulary)) files.push_back(file.first);
  with_file_errors([&] {
    if (exists(folder) && !is_directory(folder)) {
      throw InputError(phrase("`output` {} is a file, but must be a folder", folder.string()));
    }
    for (const std::string& name : files) {
      if (!exists(folder / name) || holds_export(folder)) continue;
      throw InputError(
          phrase("{} exists, and is not from an export like this one; choose another `output`",
                 (folder / name).string()));
    }
    create_directories(folder);
    // An earlier export's tokenizer would pass for this model's.
    if (vocabulary.subword_model().empty() && holds_export(folder) && lists_its_subwords(folder))
      remove(folder / kTokenizerFile);
  });
}

void write_vocabulary(const text::Vocabulary& vocabulary, const std::filesystem::path& folder) {
  for (const auto& [name, contents] : vocabulary_files(vocabulary))
    ckpt::replace_file(ckpt::system_files(), folder / name, contents);
}

}  // namespace

TrainedModel::TrainedModel(const ModelSource& source) {
  if (source.init_dir.empty() && source.checkpoint.empty()) {
    throw InputError("a model's source needs a run or a checkpoint");
  }
  saved_ = std::make_shared<SavedModel>(with_file_errors([&] { return open_model({source}); }));
}

const std::filesystem::path& TrainedModel::checkpoint() const { return saved_->checkpoint; }
const text::Vocabulary& TrainedModel::vocabulary() const { return saved_->vocabulary; }
const Settings& TrainedModel::settings() const { return saved_->settings; }
Session TrainedModel::session(Device& device) const { return saved_->session(device); }

void TrainedModel::export_to_pytorch(const std::filesystem::path& output) const {
  if (const CellDescription& cell = describe(saved_->shape.cell); cell.torch_module.empty()) {
    throw InputError(fmt::format(
        "{} has {} cells, which PyTorch lacks: {}, so no weights make the two agree. To have the "
        "tensors as they are, use 'cairnn ckpt convert'",
        checkpoint().string(), cell.name, cell.unlike_torch));
  }
  const std::unique_ptr<Device> host = open_device("cpu", {.threads = 1});
  SavedModel apart = *saved_;  // stock modules each load a weight of their own
  apart.set_tied(false);
  const Session values = apart.session(*host);
  prepare_folder(output, vocabulary(), {"model.safetensors", "config.json"}, is_export_folder);
  // This goes first, since it lets an interrupted export be repeated.
  ckpt::replace_file(ckpt::system_files(), output / "config.json", export_config(*saved_));
  write_vocabulary(vocabulary(), output);
  values.save_state_dict(output / "model.safetensors");
}

void TrainedModel::export_to_onnx(const std::filesystem::path& output) const {
  const std::unique_ptr<Device> host = open_device("cpu", {.threads = 1});
  const Session values = session(*host);
  prepare_folder(output, vocabulary(), {kOnnxFile}, holds_onnx_export);
  // This goes first, since it lets an interrupted export be repeated.
  values.export_onnx(output / kOnnxFile, {{"ids", DType::i32, 1}},
                     [&](Tape& tape, const Batch& batch) {
                       return Outputs{{"logits", CharModel::of(values).logits(tape, batch["ids"])}};
                     });
  write_vocabulary(vocabulary(), output);
}

}  // namespace cairnn::lm
