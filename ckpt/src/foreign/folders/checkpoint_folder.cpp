// Folders whose files are the parts of one checkpoint: a SavedModel, a distributed checkpoint, a
// set of shards, a Hugging Face Trainer's or Accelerate's save, or one file for each rank.
//
// Each entry of such a folder ends up as tensors, as a side file or among what is left out. The
// model's tensors keep their keys, and any other file's go under its base name.

#include "foreign/folders/checkpoint_folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "base/names.h"
#include "foreign/folders/joined_source.h"
#include "foreign/folders/trainer_state.h"
#include "foreign/folders/unread_files.h"
#include "foreign/formats.h"

namespace cairnn::ckpt {
namespace {

constexpr std::string_view kDistributedIndexName = ".metadata";
constexpr std::string_view kSavedModelBundle = "variables/variables";

bool is_sharded_name(const std::string& name) {
  return name.ends_with(kShardIndexSuffix) || parse_shard_name(name);
}

bool marks_a_save_of_accelerate(const std::string& name) {
  return name.starts_with("random_states_");
}

/// Only a program that saves each checkpoint into a folder of its own writes these.
bool marks_a_trainer_save(const std::string& name) {
  return name == kTrainerStateName || name.starts_with("rng_state") ||
         marks_a_save_of_accelerate(name);
}

/// The entries of a folder by their parts in a checkpoint, judged by their names.
struct FolderParts {
  FolderParts(FileSystem& files, const Path& folder) {
    if (is_file(files, folder / "checkpoint")) return;
    names = names_with_shards_joined(files, folder);
    bool is_trainer_save = is_trainer_save_name(folder.filename().string());
    const bool is_accelerates = std::ranges::any_of(names, marks_a_save_of_accelerate);
    bool has_series = false;
    for (const std::string& name : names) {
      if ((is_trainer_save_name(name) || step_of(name)) && is_folder(files, folder / name)) return;
      is_trainer_save = is_trainer_save || marks_a_trainer_save(name);
      has_series = has_series || name.ends_with(".index");
      if (is_unfinished_name(name) || !may_be_tensor_file(name) || is_folder(files, folder / name))
        continue;
      const bool is_lesser =
          is_training_state_name(name) || (is_accelerates && is_further_model_name(name));
      (is_lesser ? lesser : others).push_back(name);
    }
    const auto own = counters_in_name(is_trainer_save ? folder.filename().string() : "");
    has_series =
        has_series || std::ranges::any_of(others, [&](const std::string& name) {
          return is_of_a_series(name) && !std::ranges::equal(counters_in_name(name), own, {},
                                                             &Counter::value, &Counter::value);
        });
    choose_model(files, folder);
    const bool is_fixed = model_preference(model) > 0;
    if (model == kDistributedIndexName || model == kSavedModelBundle ||
        (is_fixed && (is_trainer_save || model.ends_with(kShardIndexSuffix)))) {
      is_one = true;
    } else if (others.empty()) {
      // The configuration is the first file of a save.
      is_one = is_trainer_save && !has_series &&
               (!lesser.empty() || std::ranges::binary_search(names, "config.json"));
    } else if (!has_series && model.empty()) {
      is_one = are_peers() || (is_trainer_save && std::ranges::none_of(others, names_a_choice));
    } else if (!has_series) {
      is_one = is_trainer_save || !lesser.empty() || is_sharded_name(model);
    }
  }

  static bool is_of_a_series(const std::string& name) {
    const std::vector<Counter> counters = counters_in_name(name);
    if (counters.empty() || is_rank_name(name)) return false;
    // As in "weights_2.npy" or "2.bias.npy", an array's bare number is more often a layer's.
    return !name.ends_with(".npy") || counters.front().unit != Counter::Unit::unnamed ||
           step_in_name(name) || name.starts_with("model") || name.starts_with("checkpoint");
  }

  static bool may_be_tensor_file(const std::string& name) {
    return is_meant_as_checkpoint(name) || name.ends_with(".bin");
  }

  void choose_model(FileSystem& files, const Path& folder) {
    const auto is_distributed = [](const std::string& name) { return name.ends_with(".distcp"); };
    if (std::ranges::any_of(names, is_distributed) ||
        is_pickle(files, folder / kDistributedIndexName)) {
      model = kDistributedIndexName;
    } else if (is_folder(files, folder / "variables") &&
               is_file(files, folder / "variables/variables.index")) {
      model = kSavedModelBundle;
    } else if (!others.empty()) {
      const std::string& usual = *std::ranges::max_element(others, {}, model_preference);
      if (model_preference(usual) > 0 || others.size() == 1) model = usual;
    }
  }

  /// Other programs keep a ".metadata" too.
  static bool is_pickle(FileSystem& files, const Path& path) {
    return is_file(files, path) && open_file(files, path).head(1) == "\x80";
  }

  /// Whether there is one file for each array, or for each rank of one step.
  bool are_peers() const {
    const auto is_array = [](const std::string& name) { return name.ends_with(".npy"); };
    const auto is_of_rank = [&](const std::string& name) {
      return is_rank_name(name) && counters_in_name(name) == counters_in_name(others.front());
    };
    return std::ranges::all_of(others, is_array) || std::ranges::all_of(others, is_of_rank);
  }

  std::vector<std::string> names;  ///< all, with shards joined
  /// What never stands in for the model, such as an optimizer's file.
  std::vector<std::string> lesser;
  std::vector<std::string> others;  ///< the remaining files of tensors
  std::string model;                ///< empty if no file stands out
  bool is_one = false;
};

/// A shard that is opened alone leaves out the rest of its set.
std::unique_ptr<Source> open_file_or_shards(FileSystem& files, const Path& path) {
  const std::string name = path.filename().string();
  const std::optional<ShardName> shard = parse_shard_name(name);
  if (is_absent(files, path) && shard && shard->is_of_set()) return open_shard_set(files, path);
  std::unique_ptr<Source> source = open_foreign(files, path);
  if (!source || !shard || shard->count == 1) return source;
  JoinedSource joined(files, path);
  joined.add_whole(std::move(source));
  const std::string reason =
      fmt::format("{} is only one of these {} shards; give this name or the folder for all", name,
                  shard->count);
  joined.leave_out({{shard->of_set(), reason}});
  return std::move(joined).finish();
}

class FolderOpener {
 public:
  /// A subfolder is read only one level down, since links can make a cycle.
  enum class Subfolders { read, left_out };

  FolderOpener(FileSystem& files, const Path& folder, const FolderParts& parts)
      : files_(files), folder_(folder), parts_(parts), joined_(files, folder) {}

  std::unique_ptr<Source> open(Subfolders subfolders) && {
    if (!parts_.model.empty()) add_model();
    // The first gives the format.
    for (const auto* names : {&parts_.others, &parts_.lesser}) {
      for (const std::string& name : *names) add_file(name);
    }
    for (const std::string& name : parts_.names) {
      if (subfolders == Subfolders::left_out || read_.contains(name) || is_unfinished_name(name))
        continue;
      if (is_folder(files_, folder_ / name)) add_subfolder(name);
    }
    require_a_model();
    add_progress();
    joined_.add_rest_of(folder_, read_);
    return std::move(joined_).finish();
  }

 private:
  std::unique_ptr<Source> open_part(const std::string& name) {
    std::unique_ptr<Source> part = open_file_or_shards(files_, folder_ / name);
    if (!part) throw DamagedError((folder_ / name).string() + " is missing");
    read_.insert(name);
    read_.insert(part->contents().files.begin(), part->contents().files.end());
    return part;
  }

  void add_model() {
    std::unique_ptr<Source> model = open_part(parts_.model);
    if (parts_.model == kSavedModelBundle) account_for_variables(model->contents());
    // A model with nothing beside it is known by its own name.
    if (parts_.model == kSavedModelBundle ||
        (parts_.model.ends_with(kShardIndexSuffix) && parts_.lesser.empty())) {
      joined_.draft().path = model->contents().path;
    }
    joined_.add_whole(std::move(model));
    has_model_ = true;
  }

  void account_for_variables(const Contents& bundle) {
    std::set<std::string> read{"variables.index"};
    for (const TensorInfo& tensor : bundle.tensors) {
      for (const SliceInfo& slice : tensor.slices) read.insert(slice.file);
    }
    for (LeftOut& one :
         unread_files(files_, folder_ / "variables", read, "the bundle does not use it")) {
      one.name.insert(0, "variables/");
      joined_.leave_out({one});
    }
    read_.insert("variables");
  }

  void add_file(const std::string& name) {
    if (read_.contains(name)) return;
    if (model_preference(name) > 0 && !name.starts_with("adapter_")) {
      return leave_out(name, "it is another copy of the model; name it to read it");
    }
    try {
      add_part(open_part(name), name);
    } catch (const DamagedError& error) {
      if (parts_.model.empty() || parts_.model == kDistributedIndexName) throw;
      throw DamagedError(fmt::format("{}; to use the model without it, name {}", error.what(),
                                     (folder_ / parts_.model).string()));
    } catch (const InputError& error) {
      // These say by their names that they may be of another format.
      if (extension_kind(name) == Extension::unread || name.ends_with(".pkl") ||
          !is_meant_as_checkpoint(name)) {
        return leave_out(name, error.what());
      }
      joined_.leave_out_refused(name, error);
      read_.insert(name);
    }
  }

  void add_subfolder(const std::string& name) {
    try {
      const FolderParts inner(files_, folder_ / name);
      if (!inner.is_one) return;
      add_part(FolderOpener(files_, folder_ / name, inner).open(Subfolders::left_out), name);
      read_.insert(name);
    } catch (const InputError& error) {
      leave_out(name, error.what());
    }
  }

  void add_part(std::unique_ptr<Source> part, const std::string& name) {
    // Accelerate calls its second model "model_1".
    const bool is_model = !is_training_state_name(name) &&
                          (parts_.model.empty() || name.starts_with("model_") ||
                           name.starts_with("pytorch_model_") || name.starts_with("adapter_model"));
    const std::string base = base_name(name);
    const std::string scope = !base.empty() && scopes_.insert(base).second ? base : name;
    joined_.add(std::move(part), scope + "/", is_model ? Role::weight : Role::state);
    has_model_ = has_model_ || (is_model && std::ranges::count(parts_.lesser, name) == 0);
  }

  void leave_out(const std::string& name, const std::string& reason) {
    joined_.leave_out({{name, reason}});
    read_.insert(name);
  }

  void require_a_model() const {
    if (has_model_) return;
    const std::vector<LeftOut>& refused = joined_.contents().left_out;
    if (!parts_.others.empty() && !refused.empty()) throw InputError(refused.front().reason);
    throw DamagedError(fmt::format(
        "{} is a trainer's save, but its model's file, such as model.safetensors, is missing",
        folder_.string()));
  }

  void add_progress() {
    Contents& contents = joined_.draft();
    contents.scalars.merge(read_trainer_state(files_, folder_));
    const auto* step = find_scalar<std::int64_t>(contents.scalars, "trainer_state/global_step");
    if (step != nullptr && *step >= 0) contents.step = *step;
    if (!contents.step) contents.step = step_in_name(folder_);
  }

  FileSystem& files_;
  Path folder_;
  const FolderParts& parts_;
  JoinedSource joined_;
  std::set<std::string> read_;  ///< the names that are accounted for
  std::set<std::string> scopes_;
  bool has_model_ = false;
};

}  // namespace

bool is_one_foreign_checkpoint(FileSystem& files, const Path& folder) {
  return FolderParts(files, folder).is_one;
}

std::unique_ptr<Source> open_foreign_checkpoint(FileSystem& files, const Path& path) {
  const bool stands_for_folder =
      path.filename() == "saved_model.pb" || path.filename() == kDistributedIndexName;
  if (!is_folder(files, path) && !stands_for_folder) return open_file_or_shards(files, path);
  const Path folder = stands_for_folder ? parent_of(path) : path;
  const FolderParts parts(files, folder);
  if (parts.is_one) return FolderOpener(files, folder, parts).open(FolderOpener::Subfolders::read);
  return stands_for_folder && !is_folder(files, path) ? open_file_or_shards(files, path) : nullptr;
}

void refuse_if_unzipped(FileSystem& files, const Path& folder) {
  std::vector<Path> places{folder};
  for (const std::string& name : names_in(files, folder)) places.push_back(folder / name);
  for (const Path& place : places) {
    const auto has = [&](const char* name) { return !is_absent(files, place / name); };
    try {
      if (!has("data.pkl") || !(has("version") || has("byteorder") || has(".data"))) continue;
    } catch (const IoError&) {
      continue;  // such as lost+found
    }
    throw InputError(fmt::format(
        "{} is a torch.save file that was unzipped; give the original, or pack it again with "
        "'zip -0 -r model.pt NAME', run beside that folder and given its name",
        place.string()));
  }
}

}  // namespace cairnn::ckpt
