#include <cairnn/ckpt/manager.h>

using namespace cairnn::ckpt;

void use_manager(const Path& folder, const Plan& plan) {
  const Retention retention{.latest = 5, .best = 1, .better = Better::lower, .score_to_beat = 1.5};
  Manager{folder}.discard_all();
  Manager manager(folder, retention, WriterOptions{});
  manager.reserve(plan);
  const Ticket ticket = manager.save(plan, {.step = 1});
  manager.confirm(1);
  const std::vector<SaveResult> results = manager.poll();
  manager.wait();
  manager.set_retention(retention);
  std::optional<Reader> reader = manager.open_latest();
  reader = manager.open_latest(RestoreMode::strict);
  reader = manager.open_best();
  const std::optional<CheckpointInfo> latest = manager.latest();
  const std::vector<CheckpointInfo> best = manager.best();
  manager.adopt_best(*reader, 1.5);
  manager.rewind(1);
}
