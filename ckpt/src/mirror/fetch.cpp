// Invariant: the run folder gets the mirror's id before any of its files, and the newest checkpoint
// last. So a start after a fetch that was cut short finds the mirror still ahead, and fetches
// again.

#include "mirror/fetch.h"

#include <fmt/core.h>

#include "base/names.h"
#include "mirror/errand.h"
#include "write/commit.h"

namespace cairnn::ckpt {
namespace {

class Fetcher {
 public:
  Fetcher(const std::shared_ptr<const MirrorLink>& link, const std::function<void()>& poll)
      : link_(link), files_(*link->run), poll_(poll) {}

  ~Fetcher() {
    for (const Path& target : staged_) {
      try {
        remove_folder(files_, hidden_sibling(target, kStagingSuffix));
      } catch (const Error&) {  // the next start clears it
      }
    }
  }
  Fetcher(const Fetcher&) = delete;
  Fetcher& operator=(const Fetcher&) = delete;

  /// Returns whether it is whole, and if not, says so.
  bool stage(MirrorCopy& copy, std::string_view folder, ReplicaLoss replica_loss) {
    if (copy.is_whole()) download_and_verify(copy, folder, replica_loss);
    if (copy.is_whole()) return true;
    emit(link_->warn,
         fmt::format("{} in the mirror {} is damaged, and is passed over: {}",
                     copy.stored.path.string(), link_->destination.name(), copy.stored.damage));
    return false;
  }

  std::vector<Path> bring_companions(const FileNames& names, bool may_replace) {
    std::vector<Path> brought;
    for (const auto& [name, text] : ask([names](Remote& remote) { return remote.read(names); })) {
      const Path path = files_.folder() / name;
      if (!may_replace && !is_absent(files_, path)) continue;
      make_dirs(files_, path.parent_path());
      replace_file(files_, path, text);
      brought.push_back(path);
    }
    return brought;
  }

  /// The first that was staged goes last.
  void publish_all() {
    for (; !staged_.empty(); staged_.pop_back()) publish(files_, staged_.back(), link_->warn);
  }

 private:
  template <typename Request>
  std::invoke_result_t<Request, Remote&> ask(Request request) const {
    Errand<std::invoke_result_t<Request, Remote&>> errand(
        [link = link_, request](std::stop_token stop) {
          return request(*link->destination.open(std::move(stop)));
        });
    errand.ends_within(kForEver, poll_);
    return errand.take();
  }

  void download_and_verify(MirrorCopy& copy, std::string_view folder, ReplicaLoss replica_loss) {
    const Path target = files_.folder() / folder / checkpoint_name(copy.stored.step());
    const Path staging = hidden_sibling(target, kStagingSuffix);
    staged_.push_back(target);
    remove_folder(files_, staging);
    files_.make_dir(staging);
    ask([copy, local = link_->for_remote(staging)](Remote& remote) {
      remote.download(copy.stored.path, local, copy.files);
    });
    try {
      return Source::reader_of(open_native(files_, staging)).verify(replica_loss);
    } catch (const DamagedError& error) {
      // It names the staged file, which is about to go.
      copy.stored.damage = error.what();
      const std::string place = (staging / "").string();
      if (const auto at = copy.stored.damage.find(place); at != std::string::npos) {
        copy.stored.damage.erase(at, place.size());
      }
    }
    remove_folder(files_, staging);
    staged_.pop_back();
  }

  const std::shared_ptr<const MirrorLink>& link_;
  HeldFiles& files_;
  const std::function<void()>& poll_;
  std::vector<Path> staged_;
};

}  // namespace

std::optional<Fetched> fetch_run(const std::shared_ptr<const MirrorLink>& link, Survey& survey,
                                 const Wanted& wanted, const std::function<void()>& poll) {
  if (!survey.identity) return std::nullopt;
  const std::optional<Identity> found = link->identity->get();
  const bool is_tied = found && found->run == survey.identity->run;
  Identity own = is_tied ? *found : Identity{survey.identity->run};

  Fetcher fetcher(link, poll);
  const MirrorCopy* latest = nullptr;
  for (const Stored& stored : resume_order(survey.listed(false), survey.listed(true))) {
    if (stored.step() < wanted.first_step) break;
    if (stored.step() > wanted.last_step || own.has_abandoned(stored)) continue;
    MirrorCopy& copy = survey.copies.at(stored.path);
    // Even one that the mirror has only among its best: the run folder links it there itself.
    if (!fetcher.stage(copy, kRecentFolder, wanted.replica_loss)) continue;
    latest = &copy;
    break;
  }
  if (latest == nullptr) return std::nullopt;
  // Another host has gone on with the run, and knew nothing of our rewind.
  if (own.rewind && latest->stored.step() > own.rewind->from) own.rewind.reset();

  for (const Stored& stored : survey.listed(true)) {
    MirrorCopy& copy = survey.copies.at(stored.path);
    const bool is_at_hand = copy.seal == latest->seal ||
                            copy.seal == seal_of(*link->run, link->run->folder() / stored.path);
    const bool is_later = !stored.save.adopted && stored.step() > latest->stored.step();
    if (is_at_hand || is_later || own.has_abandoned(stored)) continue;
    fetcher.stage(copy, kBestFolder, ReplicaLoss::tolerated);
  }
  if (wanted.with_companions && (!is_tied || !own.unclaimed.empty())) own.unclaimed = latest->seal;
  link->identity->set(own);
  Fetched fetched{latest->stored.save};
  if (wanted.with_companions)
    fetched.companions = fetcher.bring_companions(survey.companions, is_tied);
  fetcher.publish_all();
  return fetched;
}

}  // namespace cairnn::ckpt
