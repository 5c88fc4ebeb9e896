#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "import/request.h"
#include "import/weight_reader.h"
#include "model/saved_model.h"

// The models that cairnn itself has written.
namespace cairnn::lm {

inline constexpr const char* kSettingsFile = "param.json";
inline constexpr const char* kVocabularyFile = "vocab.json";
inline constexpr const char* kTokenizerFile = "tokenizer.model";
inline constexpr const char* kExportKey = "cairnn_export";  ///< in config.json, with the version

/// Whether it is a checkpoint of a language model's run.
bool is_native_model(const ckpt::Reader& checkpoint);
/// Whether the folder has the config.json of an export.
bool is_export_folder(const std::filesystem::path& folder);

/// The files that say what a model's ids mean, by name.
std::map<std::string, std::string> vocabulary_files(const text::Vocabulary& vocabulary);
/// From the one of those files that the settings call for: the tokenizer's, or else the JSON.
text::Vocabulary parse_vocabulary(const std::string& bytes, const std::string& origin,
                                  const Settings& settings);
/// For ckpt::SaveOptions: what a run with these settings has that release 0.1 would misread.
std::vector<std::string> features_of(const Settings& settings);

SavedModel read_native_model(const ckpt::Reader& checkpoint, Use use = Use::scoring);
/// Its two halves: all but the parameters, and one of those.
SavedModel describe_native_model(const ckpt::Reader& checkpoint, Use use);
SavedParameter read_native_parameter(WeightReader& reader, Use use, const std::string& path,
                                     const ckpt::Shape& shape);

}  // namespace cairnn::lm
