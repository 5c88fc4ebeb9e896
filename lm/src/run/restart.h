#pragma once

// A command that is started again, by Slurm or by `max_restarts`, must not repeat what it does
// once: `overwrite`, `reset_decay`, and the epochs that `init_dir` adds.
//
// An attempt may die before it has done them, so the count of restarts cannot tell. Instead each
// checkpoint names the command that saved it: they are done exactly when the run goes on from one
// of this command's.

#include <filesystem>

#include "run/records.h"

namespace cairnn::lm {

/// Whether Slurm has started this job again. What it does once then counts as done.
bool is_requeued_job();

/// Throws InputError if `max_restarts` is set and no process is there to restart this one.
void require_restarter(const Settings& asked);

bool is_from_this_command(const RunOrigin& origin);
/// Whether the run's latest checkpoint is from an earlier attempt of this command.
bool has_saved_before_restart(const std::filesystem::path& folder);

/// Leaves in `settings` only what the earlier attempts have not used of `reset_decay` and
/// `max_time`, and names this command in `origin`, which is that of the checkpoint to go on from.
void join_attempts(Settings& settings, RunOrigin& origin);

}  // namespace cairnn::lm
