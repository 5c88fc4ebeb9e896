#include <algorithm>
#include <charconv>
#include <tuple>

#include "foreign/foreign.h"
#include "foreign/formats.h"
#include "safetensors.h"
#include "state_file.h"

namespace cairnn::ckpt {
namespace {

bool is_file(FileSystem& files, const Path& path) {
  return kind_of(files, path) == FileSystem::Kind::file;
}

bool is_unfinished_name(std::string_view name) {
  return name.starts_with('.') || name.ends_with(".tmp") || name.ends_with(".part") ||
         name.find(".tempstate") != std::string_view::npos;
}

/// Such a file is meant as a checkpoint, so it is damaged, not ignored, if it holds anything else.
bool has_checkpoint_extension(const Path& name) {
  const Path extension = name.extension();
  return extension == ".pt" || extension == ".pth" || extension == ".safetensors";
}

/// Orders "epoch_9" before "epoch_10".
std::string with_padded_numbers(std::string_view name) {
  std::string padded;
  while (!name.empty()) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (digits > 0 && digits < 20) padded.append(20 - digits, '0');
    padded += name.substr(0, std::max<std::size_t>(digits, 1));
    name.remove_prefix(std::max<std::size_t>(digits, 1));
  }
  return padded;
}

/// By step, and then by name. In a published model's folder, the weights come last.
auto age_order(const CheckpointInfo& info) {
  const std::string name = info.path.filename().string();
  const int prominence = name == "model.safetensors" ? 2 : name == "pytorch_model.bin" ? 1 : 0;
  return std::tuple(info.step.value_or(-1), prominence, with_padded_numbers(name));
}

class FolderLister {
 public:
  FolderLister(FileSystem& files, Path folder) : files_(files), folder_(std::move(folder)) {}

  std::vector<CheckpointInfo> run() {
    const std::vector<std::string> names = names_in(files_, folder_);
    for (const std::string& name : names) {
      if (name.ends_with(".index.json")) note_shards(name);
    }
    for (const std::string& name : names) {
      if (!is_unfinished_name(name) && !shards_.contains(name)) consider(folder_ / name);
    }
    std::ranges::sort(found_, {}, age_order);
    follow_state_file();
    return std::move(found_);
  }

 private:
  void note_shards(const std::string& index) {
    try {
      shards_.merge(shard_names(files_, folder_ / index));
    } catch (const DamagedError&) {  // reported when the index itself is listed
    } catch (const InputError&) {
    }
  }

  void consider(const Path& path) {
    const FileSystem::Kind kind = kind_of(files_, path);
    if (kind == FileSystem::Kind::folder && checkpoint_filling(files_, path)) add(path, true);
    if (kind != FileSystem::Kind::file || path.extension().string().starts_with(".data-")) return;
    FileFormat format = FileFormat::unknown;
    try {
      format = detect_format(Bytes(std::make_shared<InputFile>(files_, path)), path);
    } catch (const DamagedError&) {
      return;  // its writer has just pruned it
    }
    if (path.extension() == ".index") {
      // A run that is continued in place gains folders of ours under the bundles' prefixes. Such a
      // path means the folder, so the bundle is then reached only through its own files.
      const Path prefix = Path(path).replace_extension();
      if (kind_of(files_, prefix) != FileSystem::Kind::folder) add(prefix, true);
    } else if (format == FileFormat::torch_zip) {
      add(path, has_checkpoint_extension(path));
    } else if (format == FileFormat::safetensors || format == FileFormat::shard_index ||
               format == FileFormat::torch_legacy || format == FileFormat::tensorflow_v1 ||
               has_checkpoint_extension(path)) {
      add(path, true);
    }
  }

  /// Unless it is `certain` to be one, what cannot be read as a checkpoint is left out.
  void add(const Path& path, bool certain) {
    CheckpointInfo info{.path = path, .step = step_in_name(path)};
    try {
      std::unique_ptr<Source> source = open_foreign(files_, path);
      if (!source) source = open_safetensors(files_, path);
      const Contents& contents = source->contents();
      if (contents.tensors.empty()) return;  // such as a program's pickled arguments
      if (contents.step) info.step = contents.step;
      info.bytes = contents.bytes;
    } catch (const DamagedError& error) {
      info.damage = error.what();
    } catch (const InputError& error) {
      if (!certain) return;
      info.damage = error.what();
    }
    found_.push_back(std::move(info));
  }

  void follow_state_file() {
    const std::optional<StateFile> state = read_state_file(files_, folder_ / "checkpoint");
    if (!state) return;
    // The path is often that of another machine, Windows included.
    const std::string name = state->latest.substr(state->latest.find_last_of("/\\") + 1);
    const auto latest = std::ranges::find_if(
        found_, [&](const CheckpointInfo& info) { return info.path.filename() == name; });
    if (latest != found_.end()) {
      std::rotate(latest, latest + 1, found_.end());
    } else if (found_.empty() && name != state->latest) {
      const Path elsewhere = folder_ / state->latest;
      consider(elsewhere.string() + ".index");
      if (found_.empty() && kind_of(files_, elsewhere) == FileSystem::Kind::file) {
        consider(elsewhere);
      }
    }
  }

  FileSystem& files_;
  Path folder_;
  std::set<std::string> shards_;
  std::vector<CheckpointInfo> found_;
};

}  // namespace

std::optional<std::int64_t> step_in_name(const Path& path) {
  const std::string name = path.filename().string();
  const std::size_t last = name.find_last_of("0123456789");
  if (last == std::string::npos || (last + 1 < name.size() && name[last + 1] != '.')) return {};
  const std::size_t first = name.find_last_not_of("0123456789", last) + 1;
  const std::string_view before = std::string_view(name).substr(0, first);
  const bool marked = (before.ends_with('-') && !before.ends_with("-of-")) ||
                      before.ends_with("step") || before.ends_with("step=") ||
                      before.ends_with("step_");
  std::int64_t step = 0;
  const auto parsed = std::from_chars(name.data() + first, name.data() + last + 1, step);
  return marked && parsed.ec == std::errc{} ? std::optional(step) : std::nullopt;
}

std::optional<Path> checkpoint_filling(FileSystem& files, const Path& folder) {
  if (is_file(files, folder / "checkpoint")) return {};
  if (kind_of(files, folder / "variables") == FileSystem::Kind::folder &&
      is_file(files, folder / "variables/variables.index")) {
    return folder / "variables/variables";
  }
  for (const char* index : {"model.safetensors.index.json", "pytorch_model.bin.index.json"}) {
    if (is_file(files, folder / index)) return folder / index;
  }
  return {};
}

std::vector<CheckpointInfo> list_foreign(FileSystem& files, const Path& folder) {
  return FolderLister(files, folder).run();
}

}  // namespace cairnn::ckpt
