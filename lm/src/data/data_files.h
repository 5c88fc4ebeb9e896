#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "cairnn/ckpt/reader.h"
#include "cairnn/lm/settings.h"
#include "cairnn/text/corpus.h"

// Which files a run's settings name. Failures are InputError.
namespace cairnn::lm {

struct DataSetting {
  std::string_view option;
  Setting<Paths> Settings::*paths;
};

/// In the order of a corpus's parts.
inline constexpr std::array<DataSetting, 3> kDataSettings{{{"`data_file`", &Settings::data_file},
                                                           {"`valid_file`", &Settings::valid_file},
                                                           {"`test_file`", &Settings::test_file}}};

/// The paths in their order, with each folder's files sorted by name, to any depth. Of a folder it
/// leaves out what is hidden, and runs.
text::Files list_files(const Settings& settings, const DataSetting& which);
/// The files of each of kDataSettings. A folder of `data_file` also leaves out the held-out files.
std::vector<text::Files> list_corpus(const Settings& settings, const ckpt::Warn& warn = {});
/// The first of those lists. The held-out files need exist only if a folder may hold them.
text::Files list_training_files(const Settings& settings);
bool has_pipe(const std::vector<text::Files>& parts);

/// Adds to a checkpoint's record where the data is, as seen from the run folder.
void record_data_places(const Settings& settings, nlohmann::ordered_json& record);
/// Makes each of the checkpoint's saved paths lead to that place, if something is there. So a run
/// finds data that was moved or copied with it, and from any working folder.
void follow_moved_data(Settings& saved, const ckpt::Reader& checkpoint);

}  // namespace cairnn::lm
