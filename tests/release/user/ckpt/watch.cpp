#include <cairnn/ckpt/watch.h>

using namespace cairnn::ckpt;

void use_watch(const Path& folder) {
  const Seconds second = std::chrono::duration<double>(1);
  const Clock clock{.now = [=] { return second; }, .sleep = [](Seconds) {}};
  const auto give_up = [] { return true; };
  std::optional<Path> last = wait_for_new_checkpoint(folder, std::nullopt);
  last = wait_for_new_checkpoint(folder, last, second, second, clock);
  CheckpointIterator paths(folder, CheckpointIterator::Options{.min_interval = second,
                                                               .timeout = second,
                                                               .timeout_fn = give_up,
                                                               .poll = second,
                                                               .clock = clock});
  last = paths.next();
  const CheckpointIterator::Cursor cursor = paths.begin();
  last = cursor.current;
  last = cursor.owner->next();
  for (const Path& path : checkpoints_iterator(folder)) last = path;
  for (const Path& path : checkpoints_iterator(folder, second, second, give_up)) last = path;
}
