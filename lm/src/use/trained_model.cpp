#include <nlohmann/json.hpp>

#include "cairnn/backends/backends.h"
#include "cairnn/ckpt/run_files.h"
#include "cairnn/core/cell.h"
#include "cairnn/core/phrase.h"
#include "file_errors.h"
#include "import/native.h"
#include "import/open_model.h"
#include "settings/saved_settings.h"

namespace cairnn::lm {
namespace {

std::string export_config(const SavedModel& model) {
  return file_text({{"model", describe(model.shape.cell).name},
                    {"vocab_size", model.shape.vocab_size},
                    {"embedding_size", model.shape.embedding_size},
                    {"hidden_size", model.shape.hidden_size},
                    {"num_layers", model.shape.num_layers},
                    {"encoding", model.vocabulary.unit() == text::Unit::byte ? "bytes" : "utf-8"},
                    {kExportKey, 1}});
}

void require_free(const std::filesystem::path& folder) {
  if (exists(folder) && !is_directory(folder)) {
    throw InputError(phrase("`output` {} is a file, but must be a folder", folder.string()));
  }
  if (is_export_folder(folder)) return;
  for (const char* name : {"model.safetensors", kVocabularyFile, "config.json"}) {
    if (!exists(folder / name)) continue;
    throw InputError(phrase("{} exists, and is not from an export; choose another `output`",
                            (folder / name).string()));
  }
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
  const Session values = session(*host);
  with_file_errors([&] {
    require_free(output);
    create_directories(output);
  });
  // This goes first, since it lets an interrupted export be repeated.
  ckpt::replace_file(ckpt::system_files(), output / "config.json", export_config(*saved_));
  ckpt::replace_file(ckpt::system_files(), output / kVocabularyFile, vocabulary().to_json());
  values.save_state_dict(output / "model.safetensors");
}

}  // namespace cairnn::lm
