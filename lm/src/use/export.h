#pragma once

#include <filesystem>

#include "model/model_source.h"

namespace cairnn::lm {

/// Writes model.safetensors, vocab.json and config.json, for stock torch.nn modules. It replaces an
/// earlier export, but no other file. Throws InputError, also for a cell that PyTorch lacks.
void export_to_pytorch(const SavedModel& model, const std::filesystem::path& folder);

/// Whether the folder has the config.json of an export.
bool is_export_folder(const std::filesystem::path& folder);

}  // namespace cairnn::lm
