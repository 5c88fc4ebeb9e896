#include "cairnn/ckpt/manager.h"

#include <mutex>

#include "mirror/run_mirror.h"
#include "mirror/uploader.h"
#include "run/run_folder.h"
#include "write/save_queue.h"

namespace cairnn::ckpt {
namespace {

/// A mirror's thread warns too, and a program's function need not expect two at once.
WriterOptions with_warnings_in_turn(WriterOptions options) {
  options.warn = [warn = std::move(options.warn),
                  turn = std::make_shared<std::mutex>()](const std::string& message) {
    const std::lock_guard lock(*turn);
    emit(warn, message);
  };
  return options;
}

}  // namespace

struct Manager::State {
  State(const Path& path, const Retention& retention, const WriterOptions& options,
        const MirrorOptions& mirroring)
      : run(or_system(options.files), path, retention, options.warn),
        identity(std::make_shared<IdentityFile>(run.held_files())),
        queue(options) {
    Uploader::clear_outbox(*run.held_files());
    if (mirroring.destination.empty()) return;
    mirror.emplace(run, identity, or_system(options.files), mirroring, options.warn);
  }

  ~State() {
    queue.post([this] { run.close(); });
  }

  RunFolder& idle_run() {
    queue.drain();
    return run;
  }

  void tell_mirror(RunMirror::News news = RunMirror::News::none) {
    if (mirror) mirror->follow(news);
  }

  RunFolder run;
  std::shared_ptr<IdentityFile> identity;
  std::optional<RunMirror> mirror;
  /// Destroyed first, since its jobs use the rest.
  SaveQueue queue;
};

Manager::Manager(const Path& run_folder, const Retention& retention, WriterOptions options)
    : Manager(run_folder, retention, std::move(options), {}) {}

Manager::Manager(const Path& run_folder, const Retention& retention, WriterOptions options,
                 const MirrorOptions& mirror) {
  check_mirror_destination(mirror.destination);
  state_ = std::make_unique<State>(
      run_folder.empty() ? "." : trimmed(run_folder), retention,
      with_contained_warnings(with_warnings_in_turn(std::move(options))), mirror);
}

Manager::~Manager() = default;

HeldFolder Manager::folder() const { return HeldFolder(state_->run.held_files()); }

Ticket Manager::save(const Plan& plan, SaveOptions options) {
  RunFolder& run = state_->run;
  auto side_files = std::exchange(options.side_files, {});
  const auto tidy = [&state = *state_, options] {
    Path kept = state.run.tidy_after(options);
    state.tell_mirror(RunMirror::News::save);
    return kept;
  };
  return state_->queue.save(
      SlotLayout::of(plan), run.target_of(options), options.step, std::move(side_files),
      {[&run, options](const Snapshot& snapshot) { return run.stage(snapshot, options); },
       [&run] { run.publish_staged(); }, tidy});
}

void Manager::confirm(std::int64_t step) {
  state_->queue.post([&state = *state_, step] {
    if (state.run.confirm(step)) state.tell_mirror(RunMirror::News::change);
  });
}

std::optional<Reader> Manager::open_latest(RestoreMode mode) {
  const ReplicaLoss loss =
      mode == RestoreMode::strict ? ReplicaLoss::damages : ReplicaLoss::tolerated;
  RunFolder& run = state_->idle_run();
  std::optional<RunMirror>& mirror = state_->mirror;
  try {
    std::optional<Reader> latest = run.open_latest(loss);
    if (!latest || !mirror || !mirror->mend(latest, loss)) return latest;
  } catch (const DamagedError&) {
    if (!mirror || !mirror->mend({}, loss)) throw;
  }
  return run.open_latest(loss);
}

void Manager::reserve(const Plan& plan) { state_->queue.reserve(plan); }
std::vector<SaveResult> Manager::poll() { return state_->queue.poll(); }
void Manager::wait() { state_->queue.wait(); }
std::optional<Reader> Manager::open_best() { return state_->idle_run().open_best(); }
std::optional<CheckpointInfo> Manager::latest() { return state_->idle_run().latest(); }
std::vector<CheckpointInfo> Manager::best() { return state_->idle_run().best(); }

void Manager::set_retention(const Retention& retention) {
  state_->idle_run().set_retention(retention);
  state_->tell_mirror();
}

void Manager::adopt_best(const Reader& checkpoint, double score) {
  state_->idle_run().adopt_best(checkpoint, score);
  state_->tell_mirror(RunMirror::News::change);
}

void Manager::rewind(std::int64_t step) {
  RunFolder& run = state_->idle_run();
  if (state_->mirror) state_->mirror->fetch_up_to(step);
  const std::int64_t latest = run.holdings().latest_step();
  run.rewind(step);
  state_->identity->note_rewind({.from = latest, .to = step});
  state_->tell_mirror(RunMirror::News::change);
}

void Manager::discard_all() {
  RunFolder& run = state_->idle_run();
  if (state_->mirror) return state_->mirror->discard_all();
  state_->identity->forget();
  run.discard_all();
}

void Manager::wait_for_mirror() {
  state_->queue.drain();
  if (state_->mirror) state_->mirror->wait();
}

bool Manager::is_unclaimed() {
  state_->queue.drain();
  return state_->mirror && state_->mirror->is_unclaimed();
}

bool Manager::undo_fetch() {
  state_->queue.drain();
  return state_->mirror && state_->mirror->undo_fetch();
}

}  // namespace cairnn::ckpt
