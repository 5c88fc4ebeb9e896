// Keeping a mirror up to date.
//
// Invariant: a copy is deleted only once the mirror itself holds enough confirmed ones that are
// newer, or better. That a checkpoint has left the run folder is never the reason, so a run folder
// that is emptied or stale cannot empty its mirror. Only files that a manifest lists are deleted.

#include "mirror/uploader.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/names.h"
#include "write/commit.h"

namespace cairnn::ckpt {
namespace {

Path outbox_target(const HeldFiles& run) { return run.folder() / kRecentFolder / "cairnn-outbox"; }

void add_texts(FileSystem& files, const Path& run, const Path& name, int depth, FileTexts& texts) {
  if (is_file(files, run / name)) {
    texts[name] = open_file(files, run / name).text();
  } else if (depth < Remote::kDepth) {
    for (const std::string& entry : names_in(files, run / name)) {
      if (is_plain_file_name(entry)) add_texts(files, run, name / entry, depth + 1, texts);
    }
  }
}

/// On some remotes, rclone writes "<name>.<8 letters>.partial" and then renames it.
std::string name_when_done(const std::string& file) {
  constexpr std::string_view kPartial = ".12345678.partial";
  const bool is_partial = file.size() > kPartial.size() && file.ends_with(".partial") &&
                          file[file.size() - kPartial.size()] == '.';
  return is_partial ? file.substr(0, file.size() - kPartial.size()) : file;
}

/// A name that a second try finds again, and that another save of the step does not have.
std::string name_aside(const MirrorCopy& copy, std::string_view reason) {
  return fmt::format("{}.{}-{}", name_in_run(copy.stored), reason, crc32_of(bytes_of(copy.seal)));
}

}  // namespace

/// Hard links to a checkpoint's files, which outlast its pruning however slow the mirror is. They
/// are verified, so that damage in the run folder cannot push good copies out of the mirror.
class Uploader::Outbox {
 public:
  Outbox(HeldFiles& run, const Path& checkpoint) : run_(run) {
    try {
      stage_copy(run, checkpoint, outbox_target(run));
      Source::reader_of(open_native(run, path())).verify(ReplicaLoss::tolerated);
      manifest = load_manifest(run, path());
    } catch (const Error&) {
      clear_outbox(run);
      throw;
    }
  }
  ~Outbox() { clear_outbox(run_); }
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;

  Path path() const { return hidden_sibling(outbox_target(run_), kStagingSuffix); }

  Manifest manifest;

 private:
  HeldFiles& run_;
};

void Uploader::clear_outbox(HeldFiles& run) {
  try {
    remove_folder(run, hidden_sibling(outbox_target(run), kStagingSuffix));
  } catch (const Error&) {  // the next use tries again
  }
}

Uploader::Uploader(std::shared_ptr<const MirrorLink> link, Lists lists, FileTexts damaged,
                   std::stop_token stop)
    : link_(std::move(link)),
      lists_(std::move(lists)),
      stop_(std::move(stop)),
      damaged_(std::move(damaged)) {}

void Uploader::connect() {
  link_->run->check();
  if (!remote_) remote_ = link_->destination.open(stop_);
  if (survey_ && has_claimed_ && remote_->read({kWriterName})[kWriterName] == token_) return;
  Survey survey = Survey::of(*remote_, link_->companions);
  for (auto& [name, copy] : survey.copies) {
    if (damaged_.contains(name) && damaged_.at(name) == copy.seal) copy.stored.damage = "proven";
    if (!copy.is_whole()) continue;
    for (const auto& [file, size] : copy.files) own_file_names_.insert(file);
  }
  const std::optional<Identity> own = link_->identity->get();
  if (!own) throw InputError(fmt::format("the run folder has lost its {}", kIdentityName));
  survey.require_owner(link_->destination.name(), own->run);
  std::erase_if(companion_checksums_, [&](const auto& sent) {
    return std::ranges::count(survey.companions, sent.first) == 0;
  });
  companions_step_.reset();
  survey_ = std::move(survey);
}

/// So a process that only reads the run leaves the mirror to the one that trains it.
bool Uploader::has_nothing_to_add() const {
  const std::shared_ptr<const Holdings> lists = lists_();
  if (has_claimed_ || lists->has_changed || link_->identity->get().value().rewind) return false;
  if (survey_->latest_step() > lists->latest_step()) return true;
  const auto is_lacking = [&](const Stored& local) {
    const bool matters =
        local.in_best || local.save.keep_forever || local.step() == lists->latest_step();
    return matters && !is_mirrored(local);
  };
  if (!survey_->identity || std::ranges::any_of(lists->recent, is_lacking) ||
      std::ranges::any_of(lists->best, is_lacking)) {
    return false;
  }
  return std::ranges::includes(remote_->read(survey_->companions), read_companions());
}

/// Object stores have no locks. So the latest process to have something to add takes the mirror,
/// and an earlier one that still lives finds its token gone.
void Uploader::claim() {
  if (has_claimed_ && !survey_->writer.empty()) {
    throw InputError("another process has resumed this run, and now writes to the mirror");
  }
  const Identity own = link_->identity->get().value();
  for (const Stored& there : resume_order(survey_->whole(false), survey_->whole(true))) {
    if (own.has_abandoned(there) || there.step() <= lists_()->latest_step()) continue;
    throw MirrorError(fmt::format(
        "it has step {}, which the run folder has not reached; start again to resume from there",
        there.step()));
  }
  if (!survey_->identity) {
    survey_->identity = Identity{own.run};
    remote_->write({{kIdentityName, survey_->identity->text()}});
  }
  remote_->write({{kWriterName, token_}});
  survey_->writer = token_;
}

void Uploader::note_whether_saved(bool has_checkpoint) {
  if (std::exchange(survey_->has_had_checkpoints, has_checkpoint) == has_checkpoint) return;
  remote_->write({{kSavedName, has_checkpoint ? survey_->identity.value().run : ""}});
}

bool Uploader::secure() {
  connect();
  if (survey_->writer != token_) {
    if (has_nothing_to_add()) return true;
    claim();
  }
  has_claimed_ = true;
  setback_ = nullptr;

  std::shared_ptr<const Holdings> lists = lists_();
  const std::vector<Stored> order = resume_order(lists->recent, lists->best);
  if (!order.empty() && !send(order.front())) return false;
  if (!companions_step_) send_companions();
  if (survey_->latest_step() >= 0) note_whether_saved(true);
  follow_rewind();

  lists = lists_();
  bool has_the_best = true;
  for (const Stored& local : lists->best) has_the_best &= send(local);
  for (const Stored& local : lists->recent) {
    if (local.save.keep_forever) send(local);
  }
  if (setback_) std::rethrow_exception(setback_);
  prune(*lists);
  return has_the_best;
}

bool Uploader::fill_in() {
  if (!has_claimed_) return false;
  const std::shared_ptr<const Holdings> lists = lists_();
  const auto lacking = std::find_if(lists->recent.rbegin(), lists->recent.rend(),
                                    [&](const Stored& local) { return !is_mirrored(local); });
  if (lacking == lists->recent.rend() || !send(*lacking) || setback_) return false;
  prune(*lists);
  return true;
}

bool Uploader::is_mirrored(const Stored& local) const {
  const auto found = survey_->copies.find(name_in_run(local));
  if (found == survey_->copies.end()) return false;
  const MirrorCopy& copy = found->second;
  const auto is_here = [&](const auto& lost) {
    const Path file = local.path / lost.first;
    return is_file(*link_->run, file) && open_file(*link_->run, file).size() == lost.second;
  };
  return copy.is_whole() && copy.seal == seal_of(*link_->run, local.path) &&
         std::ranges::none_of(copy.lost_replicas, is_here);
}

bool Uploader::send(const Stored& local) {
  if (is_mirrored(local)) return true;
  const std::string seal = seal_of(*link_->run, local.path);
  std::optional<Outbox> outbox;
  try {
    outbox.emplace(*link_->run, local.path);
  } catch (const Error& error) {
    link_->run->check();
    // The writer has pruned it, or has saved its step again.
    if (seal.empty() || seal_of(*link_->run, local.path) != seal) return false;
    if (dynamic_cast<const DamagedError*>(&error) == nullptr) throw;
    setback_ = std::make_exception_ptr(
        DamagedError(fmt::format("{} is damaged, so it is not copied", local.path.string())));
    return true;
  }
  // The companions go first, so that logs reach at least as far as any checkpoint.
  if (!companions_step_ || local.step() >= *companions_step_) send_companions();
  store(*outbox, local);
  return true;
}

void Uploader::store(const Outbox& outbox, const Stored& local) {
  const std::string name = name_in_run(local);
  MirrorCopy copy{{.path = name, .save = outbox.manifest.record.save, .in_best = local.in_best},
                  seal_of(*link_->run, outbox.path()),
                  files_of(outbox.manifest)};
  for (const auto& [file, size] : copy.files) {
    const Path path = outbox.path() / file;
    if (!is_file(*link_->run, path) || open_file(*link_->run, path).size() != size) {
      copy.lost_replicas[file] = size;
    }
  }
  for (const auto& [file, size] : copy.lost_replicas) copy.files.erase(file);
  for (const auto& [file, size] : copy.files) own_file_names_.insert(file);

  std::map<std::string, MirrorCopy>& copies = survey_->copies;
  if (const auto earlier = copies.find(name); earlier != copies.end()) {
    if (earlier->second.is_whole()) {
      // It may be the only one, and cannot be replaced in one step.
      duplicate(name, hidden_sibling(name, kReplacedSuffix), local.in_best);
    }
    earlier->second.stored.damage.empty() ? remove(name) : set_aside(name, "damaged");
  }
  const auto twin = std::ranges::find_if(copies, [&](const auto& other) {
    return other.second.is_whole() && other.second.seal == copy.seal &&
           other.second.stored.step() == copy.stored.step() && other.second.files == copy.files;
  });
  if (twin != copies.end()) return duplicate(twin->first, name, local.in_best);
  remote_->upload(link_->for_remote(outbox.path()), name, copy.files);
  copies[name] = std::move(copy);
}

void Uploader::duplicate(const std::string& twin, const std::string& name, bool in_best) {
  if (survey_->copies.contains(name)) remove(name);
  MirrorCopy copy = survey_->copies.at(twin);
  copy.stored.path = name;
  copy.stored.in_best = in_best;
  remote_->duplicate(twin, name, copy.files);
  survey_->copies[name] = std::move(copy);
}

FileTexts Uploader::read_companions() const {
  FileTexts texts;
  for (const std::string& name : link_->companions) {
    add_texts(*link_->run, link_->run->folder(), name, 1, texts);
  }
  return texts;
}

void Uploader::send_companions() try {
  const std::int64_t step = lists_()->latest_step();
  FileTexts texts = read_companions();
  std::map<std::string, std::uint32_t> checksums;
  for (const auto& [name, text] : texts) checksums[name] = crc32_of(bytes_of(text));
  for (const auto& [name, sent] : companion_checksums_) {
    if (checksums.contains(name) && checksums.at(name) == sent) texts.erase(name);
  }
  if (!texts.empty()) remote_->write(texts);
  companion_checksums_ = std::move(checksums);
  companions_step_ = step;
} catch (const Error&) {
  setback_ = std::current_exception();
}

void Uploader::follow_rewind() {
  const Identity own = link_->identity->get().value();
  if (!own.rewind) return;
  FileNames abandoned;
  bool any_stays = false;
  for (const auto& [name, copy] : survey_->copies) {
    if (!copy.is_whole()) continue;
    // One that the run has saved since then stays.
    if (own.has_abandoned(copy.stored) &&
        seal_of(*link_->run, link_->run->folder() / name) != copy.seal) {
      abandoned.push_back(name);
    } else {
      any_stays = true;
    }
  }
  note_whether_saved(any_stays);
  for (const std::string& name : abandoned) set_aside(name, "abandoned");
  link_->identity->note_followed(*own.rewind);
}

void Uploader::prune(const Holdings& lists) {
  std::set<std::string> kept;
  for (const auto* list : {&lists.recent, &lists.best}) {
    for (const Stored& local : *list) kept.insert(name_in_run(local));
  }
  std::vector<Stored> recent = survey_->whole(false);
  std::vector<Stored> best = survey_->whole(true);
  std::ranges::reverse(recent);
  std::ranges::sort(best, [&](auto& a, auto& b) { return outranks(a, b, lists.retention.better); });
  take_surplus(recent, lists.retention.latest, lists.confirmed);
  take_surplus(best, lists.retention.best, lists.confirmed);
  for (const auto* list : {&recent, &best}) {
    for (const Stored& copy : *list) kept.insert(copy.path);
  }
  try {
    for (auto next = survey_->copies.begin(); next != survey_->copies.end();) {
      const MirrorCopy& copy = (next++)->second;
      const std::string name = copy.stored.path;
      if (!copy.stored.damage.empty()) {
        set_aside(name, "damaged");
      } else if (copy.is_partial() || !kept.contains(name)) {
        remove(name);
      }
    }
  } catch (const Error& error) {
    // A bucket may allow no deletion, and that loses nothing.
    if (stop_.stop_requested() || std::exchange(has_warned_of_pruning_, true)) return;
    emit(link_->warn,
         fmt::format("could not prune the mirror {}: {}", link_->destination.name(), error.what()));
  }
}

void Uploader::remove(const std::string& name) {
  MirrorCopy& copy = survey_->copies.at(name);
  if (!copy.is_whole()) {
    // With no manifest to go by, it takes the names that the run's other checkpoints have.
    std::erase_if(copy.files, [&](const auto& file) {
      const std::string meant = name_when_done(file.first);
      return !own_file_names_.contains(meant) && !replica_of(meant);
    });
  }
  copy.seal.clear();  // as it may be, should this fail
  if (!copy.files.empty()) remote_->remove(name, copy.files);
  survey_->copies.erase(name);
}

void Uploader::set_aside(const std::string& name, std::string_view reason) {
  remote_->rename(name, name_aside(survey_->copies.at(name), reason));
  damaged_.erase(name);
  survey_->copies.erase(name);
}

void empty_mirror(Remote& remote, const Survey& survey) {
  FileTexts blanks;
  if (survey.has_had_checkpoints) blanks[kSavedName];
  for (const std::string& name : survey.companions) {
    if (name.find('/') == std::string::npos) blanks[name];
  }
  if (!blanks.empty()) remote.write(blanks);
  std::vector<const MirrorCopy*> copies;
  for (const auto& [name, copy] : survey.copies) {
    if (!copy.is_partial()) copies.push_back(&copy);
  }
  // The oldest go first, so that an interrupted discard does not pass for an earlier run.
  std::ranges::sort(copies, {}, [](const MirrorCopy* copy) { return copy->stored.step(); });
  for (const MirrorCopy* copy : copies) {
    if (copy->is_whole()) {
      remote.remove(copy->stored.path, copy->files);
    } else {
      remote.rename(copy->stored.path, name_aside(*copy, "damaged"));
    }
  }
}

}  // namespace cairnn::ckpt
