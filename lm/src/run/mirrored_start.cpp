#include "run/mirrored_start.h"

#include <fmt/core.h>

#include <optional>

#include "cairnn/backends/probes.h"
#include "cairnn/ckpt/run_files.h"
#include "import/native.h"
#include "run/restart.h"
#include "train/signals.h"

namespace cairnn::lm {

std::unique_ptr<train::RunStore> open_with_mirror(const Settings& asked, const std::string& folder,
                                                  const train::ReplicaGroup& replicas,
                                                  bool handle_signals, logs::Console& console) {
  const std::string& mirror = *asked.mirror;
  // After a restart, only the run itself can tell whether `overwrite` is done.
  const bool discards =
      *asked.overwrite && !is_requeued_job() && current_attempt().value_or(Attempt()).restarts == 0;
  const bool looks_for_run = !discards && !ckpt::has_own_checkpoints(folder);
  if (looks_for_run) console.info(fmt::format("looking for the run in the mirror {}", mirror));
  // There is nothing to save yet, and a download may take long.
  std::optional<train::ExitOnStopSignal> while_fetching;
  if (handle_signals) while_fetching.emplace();
  auto store = std::make_unique<train::RunStore>(
      folder, console.warner(),
      ckpt::MirrorOptions{.destination = mirror,
                          .timeout = *asked.mirror_timeout,
                          .companions = {kResultFile, kVocabularyFile, kLogFile},
                          .poll = [&replicas] { replicas.keep_others_waiting(); },
                          .for_discard = discards});
  if (!looks_for_run) return store;
  const std::optional<ckpt::CheckpointInfo> latest = store->manager().latest();
  console.info(latest ? fmt::format("fetched step {} from the mirror", latest->step.value())
                      : "the mirror has no checkpoint yet, so this is a new run");
  return store;
}

}  // namespace cairnn::lm
