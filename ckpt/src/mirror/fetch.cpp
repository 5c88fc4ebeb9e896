#include "mirror/fetch.h"

#include <fmt/core.h>

#include "base/names.h"
#include "write/commit.h"

namespace cairnn::ckpt {
namespace {

class Fetcher {
 public:
  Fetcher(const MirrorLink& link, Survey& survey)
      : link_(link), files_(*link.run), survey_(survey), remote_(link.destination.open()) {}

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

  /// Returns whether it is whole.
  bool stage(const Stored& stored, ReplicaLoss replica_loss) {
    MirrorCopy& copy = survey_.copies.at(stored.path);
    const Path target = files_.folder() / name_in_run(stored);
    const Path staging = hidden_sibling(target, kStagingSuffix);
    staged_.push_back(target);
    remove_folder(files_, staging);
    files_.make_dir(staging);
    remote_->download(stored.path, link_.for_remote(staging), copy.files);
    try {
      Source::reader_of(open_native(files_, staging)).verify(replica_loss);
      return true;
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
    return false;
  }

  std::vector<Path> bring_companions(bool may_replace) {
    std::vector<Path> brought;
    for (const auto& [name, text] : remote_->read(survey_.companions)) {
      const Path path = files_.folder() / name;
      if (!may_replace && !is_absent(files_, path)) continue;
      make_dirs(files_, path.parent_path());
      replace_file(files_, path, text);
      brought.push_back(path);
    }
    return brought;
  }

  /// The newest goes last: until it is there, the next start fetches all again.
  void publish_all() {
    for (; !staged_.empty(); staged_.pop_back()) publish(files_, staged_.back(), link_.warn);
  }

 private:
  const MirrorLink& link_;
  HeldFiles& files_;
  Survey& survey_;
  std::unique_ptr<Remote> remote_;
  std::vector<Path> staged_;
};

}  // namespace

std::optional<Fetched> fetch_run(const MirrorLink& link, Survey& survey, std::int64_t newer_than,
                                 ReplicaLoss replica_loss) {
  const std::optional<Identity> own = link.identity->get();
  const bool is_tied = own && own->run == survey.identity.value().run;
  const auto is_abandoned = [&](const Stored& stored) {
    return is_tied && own->rewound_to && !stored.save.adopted && stored.step() > *own->rewound_to;
  };
  Fetcher fetcher(link, survey);
  const std::vector<Stored> best = survey.whole(true);
  std::optional<Stored> latest;
  for (const Stored& stored : resume_order(survey.whole(false), best)) {
    if (stored.step() <= newer_than) break;
    if (is_abandoned(stored) || !fetcher.stage(stored, replica_loss)) continue;
    latest = stored;
    break;
  }
  for (const Stored& stored : latest ? best : std::vector<Stored>()) {
    const MirrorCopy& copy = survey.copies.at(stored.path);
    const Path local = link.run->folder() / name_in_run(stored) / kManifestName;
    // The run folder itself links the newest into its best list.
    const bool is_at_hand = copy.seal == survey.copies.at(latest->path).seal ||
                            copy.seal == start_of_file(*link.run, local, kSealBytes);
    if (is_at_hand || !copy.is_whole() || is_abandoned(stored)) continue;
    fetcher.stage(stored, ReplicaLoss::tolerated);
  }
  if (!latest) return std::nullopt;

  if (!is_tied) link.identity->set({survey.identity->run});
  Fetched fetched{latest->save, fetcher.bring_companions(is_tied)};
  fetcher.publish_all();
  return fetched;
}

}  // namespace cairnn::ckpt
