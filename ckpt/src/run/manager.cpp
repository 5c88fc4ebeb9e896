#include "cairnn/ckpt/manager.h"

#include "run/run_folder.h"
#include "write/save_queue.h"

namespace cairnn::ckpt {

struct Manager::State {
  State(const Path& path, const Retention& retention, WriterOptions options)
      : run(or_system(options.files), path, retention, options.warn), queue(std::move(options)) {}

  ~State() {
    queue.post([this] { run.close(); });
  }

  RunFolder& idle_run() {
    queue.drain();
    return run;
  }

  RunFolder run;
  /// Destroyed first, since its jobs use the run.
  SaveQueue queue;
};

Manager::Manager(const Path& run_folder, const Retention& retention, WriterOptions options)
    : state_(std::make_unique<State>(run_folder.empty() ? "." : trimmed(run_folder), retention,
                                     with_contained_warnings(std::move(options)))) {}

Manager::~Manager() = default;

HeldFolder Manager::folder() const { return HeldFolder(state_->run.held_files()); }

Ticket Manager::save(const Plan& plan, SaveOptions options) {
  RunFolder& run = state_->run;
  auto side_files = std::exchange(options.side_files, {});
  return state_->queue.save(
      SlotLayout::of(plan), run.target_of(options), options.step, std::move(side_files),
      {[&run, options](const Snapshot& snapshot) { return run.stage(snapshot, options); },
       [&run] { run.publish_staged(); }, [&run, options] { return run.tidy_after(options); }});
}

void Manager::confirm(std::int64_t step) {
  state_->queue.post([&run = state_->run, step] { run.confirm(step); });
}

std::optional<Reader> Manager::open_latest(RestoreMode mode) {
  return state_->idle_run().open_latest(mode == RestoreMode::strict ? ReplicaLoss::damages
                                                                    : ReplicaLoss::tolerated);
}

void Manager::reserve(const Plan& plan) { state_->queue.reserve(plan); }
std::vector<SaveResult> Manager::poll() { return state_->queue.poll(); }
void Manager::wait() { state_->queue.wait(); }
void Manager::set_retention(const Retention& retention) {
  state_->idle_run().set_retention(retention);
}
std::optional<Reader> Manager::open_best() { return state_->idle_run().open_best(); }
std::optional<CheckpointInfo> Manager::latest() { return state_->idle_run().latest(); }
std::vector<CheckpointInfo> Manager::best() { return state_->idle_run().best(); }
void Manager::rewind(std::int64_t step) { state_->idle_run().rewind(step); }
void Manager::discard_all() { state_->idle_run().discard_all(); }

void Manager::adopt_best(const Reader& checkpoint, double score) {
  state_->idle_run().adopt_best(checkpoint, score);
}

}  // namespace cairnn::ckpt
