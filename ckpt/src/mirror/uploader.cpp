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

std::string seal_of(FileSystem& files, const Path& checkpoint) {
  return start_of_file(files, checkpoint / kManifestName, kSealBytes);
}

void add_texts(FileSystem& files, const Path& run, const Path& name, int depth, FileTexts& texts) {
  if (is_file(files, run / name)) {
    texts[name] = open_file(files, run / name).text();
  } else if (depth < Remote::kDepth) {
    for (const std::string& entry : names_in(files, run / name)) {
      if (is_plain_file_name(entry)) add_texts(files, run, name / entry, depth + 1, texts);
    }
  }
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
  if (survey_ && remote_->read({kWriterName})[kWriterName] == token_) return;
  Survey survey = Survey::of(*remote_, link_->companions);
  for (auto& [name, copy] : survey.copies) {
    if (damaged_.contains(name) && damaged_.at(name) == copy.seal) copy.stored.damage = "proven";
    if (!copy.is_whole()) continue;
    for (const auto& [file, size] : copy.files) own_file_names_.insert(file);
  }
  const std::optional<Identity> own = link_->identity->get();
  if (!own) throw InputError(fmt::format("the run folder has lost its {}", kIdentityName));
  survey.require_owner(link_->destination.name(), own->run);
  if (survey.writer != token_) claim(survey, *own);
  has_claimed_ = true;
  std::erase_if(companion_checksums_, [&](const auto& sent) {
    return std::ranges::count(survey.companions, sent.first) == 0;
  });
  companions_are_due_ = true;
  survey_ = std::move(survey);
}

/// Object stores have no locks. So the latest process to start takes the mirror, and an earlier one
/// that still lives finds its token gone.
void Uploader::claim(const Survey& survey, const Identity& own) {
  if (has_claimed_ && !survey.writer.empty()) {
    throw InputError("another process has resumed this run, and now writes to the mirror");
  }
  const std::shared_ptr<const Holdings> lists = lists_();
  const std::vector<Stored> here = resume_order(lists->recent, lists->best);
  for (const Stored& there : resume_order(survey.whole(false), survey.whole(true))) {
    if (own.rewound_to && there.step() > *own.rewound_to) continue;
    if (!here.empty() && there.step() <= here.front().step()) break;
    throw MirrorError(fmt::format(
        "it has step {}, which the run folder has not reached; start again to resume from there",
        there.step()));
  }
  if (!survey.identity) remote_->write({{kIdentityName, Identity{own.run}.text()}});
  remote_->write({{kWriterName, token_}});
}

bool Uploader::secure() {
  connect();
  // What spoils one item must not keep the others from the mirror.
  std::exception_ptr failure;
  const auto send_companions_if_possible = [&] {
    try {
      send_companions();
    } catch (const Error&) {
      failure = std::current_exception();
    }
  };
  const auto send_unless_damaged = [&](const Stored& local,
                                       const std::function<void()>& meanwhile) {
    try {
      return send(local, meanwhile);
    } catch (const DamagedError&) {
      failure = std::current_exception();
      return true;
    }
  };

  std::shared_ptr<const Holdings> lists = lists_();
  const std::vector<Stored> order = resume_order(lists->recent, lists->best);
  // The companions go first, so that logs reach at least as far as the checkpoint.
  if (!order.empty() && !send_unless_damaged(order.front(), send_companions_if_possible)) {
    return false;
  }
  if (companions_are_due_ && !failure) send_companions_if_possible();
  follow_rewind();

  lists = lists_();
  bool has_the_best = true;
  for (const Stored& local : lists->best) has_the_best &= send_unless_damaged(local, {});
  for (const Stored& local : lists->recent) {
    if (local.save.keep_forever) send_unless_damaged(local, {});
  }
  if (failure) std::rethrow_exception(failure);
  prune(*lists);
  return has_the_best;
}

bool Uploader::fill_in() {
  const std::shared_ptr<const Holdings> lists = lists_();
  const auto lacking = std::find_if(lists->recent.rbegin(), lists->recent.rend(),
                                    [&](const Stored& local) { return !is_mirrored(local); });
  if (lacking == lists->recent.rend() || !send(*lacking)) return false;
  prune(*lists);
  return true;
}

bool Uploader::is_mirrored(const Stored& local) const {
  const auto copy = survey_->copies.find(name_in_run(local));
  return copy != survey_->copies.end() && copy->second.is_whole() &&
         copy->second.seal == seal_of(*link_->run, local.path);
}

bool Uploader::send(const Stored& local, const std::function<void()>& meanwhile) {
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
    throw DamagedError(fmt::format("{} is damaged, so it is not copied", local.path.string()));
  }
  if (meanwhile) meanwhile();
  store(*outbox, local);
  return true;
}

void Uploader::store(const Outbox& outbox, const Stored& local) {
  const std::string name = name_in_run(local);
  MirrorCopy copy{{.path = name, .save = outbox.manifest.record.save, .in_best = local.in_best},
                  seal_of(*link_->run, outbox.path()),
                  files_of(outbox.manifest)};
  std::erase_if(copy.files, [&](const auto& file) {
    return !is_file(*link_->run, outbox.path() / file.first);
  });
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
           other.second.stored.step() == copy.stored.step();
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

void Uploader::send_companions() {
  FileTexts texts;
  for (const std::string& name : link_->companions) {
    add_texts(*link_->run, link_->run->folder(), name, 1, texts);
  }
  std::map<std::string, std::uint32_t> checksums;
  for (const auto& [name, text] : texts) checksums[name] = crc32_of(bytes_of(text));
  for (const auto& [name, sent] : companion_checksums_) {
    if (checksums.contains(name) && checksums.at(name) == sent) texts.erase(name);
  }
  remote_->write(texts);
  companion_checksums_ = std::move(checksums);
  companions_are_due_ = false;
}

void Uploader::follow_rewind() {
  const std::optional<std::int64_t> step = link_->identity->get().value_or(Identity()).rewound_to;
  if (!step) return;
  FileNames abandoned;
  for (const auto& [name, copy] : survey_->copies) {
    if (!copy.is_whole() || copy.stored.save.adopted || copy.stored.step() <= *step) continue;
    // One that the run has saved since then stays.
    if (seal_of(*link_->run, link_->run->folder() / name) != copy.seal) abandoned.push_back(name);
  }
  for (const std::string& name : abandoned) set_aside(name, "abandoned");
  link_->identity->note_rewind_followed(*step);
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
      return !own_file_names_.contains(file.first) && !replica_of(file.first);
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
