#include "train/state/run_store.h"

#include <fmt/core.h>

#include "cairnn/ckpt/run_files.h"

namespace cairnn::train {
namespace {

/// Opening a run mends its best list, so the direction is needed before any state is restored.
ckpt::Retention as_found(const std::filesystem::path& folder) {
  const auto [latest, best] = ckpt::summarize_run(folder);
  return {.better = best.value_or(latest.value_or(ckpt::CheckpointInfo())).better};
}

ckpt::MirrorOptions with_curves(ckpt::MirrorOptions mirror) {
  mirror.companions.insert(mirror.companions.end(), {"metrics.jsonl", "tensorboard_log"});
  return mirror;
}

}  // namespace

RunStore::RunStore(const std::filesystem::path& folder, ckpt::Warn warn, ckpt::MirrorOptions mirror)
    : warn_(std::move(warn)),
      mirror_(mirror.destination),
      manager_(folder, as_found(folder),
               {.allocate = [this](std::size_t bytes) { return device_->allocate_host(bytes); },
                .download = [this](std::span<const ckpt::Copy> all) { return start_copies(all); },
                .warn = warn_},
               with_curves(std::move(mirror))) {}

RunStore::~RunStore() {
  try {
    if (!manager_.undo_fetch()) return;
    warn_(fmt::format(
        "the run in the mirror {} was not resumed, so its copy is removed from {} again. If it is "
        "another run, give this one a mirror of its own",
        mirror_, folder_.path().string()));
  } catch (const std::exception&) {  // the error that ended the start matters more
  }
}

bool RunStore::is_lost() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look_) return false;
  if (folder_.lost()) return true;
  next_look_ = now + std::chrono::milliseconds(100);
  return false;
}

void RunStore::attach(Device& device) {
  if (device_ == &device) return;
  device_ = &device;
  updated_ = device.make_event();
  for (auto& event : copied_) event = device.make_event();
}

void RunStore::wait_for_copies() {
  if (unawaited_ != nullptr) device_->compute_stream().wait(*unawaited_);
  unawaited_ = nullptr;
}

std::function<void()> RunStore::start_copies(std::span<const ckpt::Copy> copies) {
  Stream& stream = device_->copy_stream();
  device_->compute_stream().record(*updated_);
  stream.wait(*updated_);
  for (const ckpt::Copy& copy : copies) stream.download(copy.slot, copy.source, copy.bytes);
  Event* copied = copied_[snapshots_++ % copied_.size()].get();
  stream.record(*copied);
  unawaited_ = copied;
  return [copied] { copied->synchronize(); };
}

}  // namespace cairnn::train
