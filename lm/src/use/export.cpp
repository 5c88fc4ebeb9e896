#include "use/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cairnn/core/error.h"
#include "graph/layout.h"
#include "run/run_folder.h"

namespace cairnn::lm {
namespace {

constexpr const char* kExportKey = "cairnn_export";  // in config.json; it holds the version

std::string state_dict_file(const SavedModel& model, const Layout& layout) {
  nlohmann::ordered_json header = {{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const Layout::Entry& entry : layout.entries()) {
    const std::vector<float>& values = model.parameters.at(entry.path).values;
    const Shape& shape = entry.parameter->shape;
    const std::size_t begin = data.size();
    data.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    std::string name = entry.path;
    std::ranges::replace(name, '/', '.');
    header[name] = {{"dtype", "F32"},
                    {"shape", ckpt::Shape(shape.begin(), shape.end())},
                    {"data_offsets", {begin, data.size()}}};
  }
  std::string json = header.dump();
  json.resize((json.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json + data;
}

std::string export_config(const SavedModel& model) {
  const nlohmann::ordered_json config = {
      {"model", cell_name(model.shape.cell)},
      {"vocab_size", model.shape.vocab_size},
      {"embedding_size", model.shape.embedding_size},
      {"hidden_size", model.shape.hidden_size},
      {"num_layers", model.shape.num_layers},
      {"encoding", model.vocabulary.unit() == text::Unit::byte ? "bytes" : "utf-8"},
      {kExportKey, 1}};
  return config.dump(2) + "\n";
}

void require_free(const std::filesystem::path& folder) {
  if (exists(folder) && !is_directory(folder)) {
    throw InputError(fmt::format("--output {} is a file, but must be a folder", folder.string()));
  }
  if (is_export_folder(folder)) return;
  for (const char* name : {"model.safetensors", "vocab.json", "config.json"}) {
    if (!exists(folder / name)) continue;
    throw InputError(fmt::format("{} exists, and is not from an export; choose another --output",
                                 (folder / name).string()));
  }
}

}  // namespace

bool is_export_folder(const std::filesystem::path& folder) {
  if (!is_regular_file(folder / "config.json")) return false;
  return nlohmann::json::parse(std::ifstream(folder / "config.json"), nullptr, false)
      .contains(kExportKey);
}

void export_to_pytorch(const SavedModel& model, const std::filesystem::path& folder) {
  if (model.shape.cell == Cell::gru_reset_before) {
    throw InputError(fmt::format(
        "{} has gru_reset_before cells, which PyTorch lacks: they apply the reset gate before the "
        "recurrent product, and torch.nn.GRU after it, so no weights make the two agree. To have "
        "the tensors as they are, use 'cairnn ckpt convert'",
        model.checkpoint.string()));
  }
  const CharModel described(model.shape);
  const Layout layout(described);
  require_free(folder);
  create_directories(folder);
  // This goes first, since it lets an interrupted export be repeated.
  replace_file(folder / "config.json", export_config(model));
  replace_file(folder / "vocab.json", model.vocabulary.to_json());
  replace_file(folder / "model.safetensors", state_dict_file(model, layout));
}

}  // namespace cairnn::lm
