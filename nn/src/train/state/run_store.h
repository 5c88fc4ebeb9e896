#pragma once

// A snapshot is copied on the copy stream while the next forward and backward passes run.
// Invariant: the copy starts after the update before it, and the next update waits for its end.

#include <array>
#include <chrono>
#include <filesystem>
#include <memory>
#include <span>

#include "cairnn/ckpt/manager.h"
#include "cairnn/core/device.h"

namespace cairnn::train {

/// A locked run folder, with snapshots that go through a device's copy stream. Rank 0 alone has
/// one. It is made before the device, since a run's saved settings say how to open that.
class RunStore {
 public:
  /// The curves join the mirror's companions.
  RunStore(const std::filesystem::path& folder, ckpt::Warn warn, ckpt::MirrorOptions mirror = {});
  /// A run that was fetched, and then did not begin, may be another's. It is taken out again.
  ~RunStore();
  RunStore(const RunStore&) = delete;
  RunStore& operator=(const RunStore&) = delete;

  ckpt::Manager& manager() { return manager_; }
  const ckpt::HeldFolder& folder() const { return folder_; }
  /// Whether the folder is known to be lost. It looks a few times a second, so it may be asked at
  /// every step.
  bool is_lost();
  /// Comes before any save. The device must outlive the store.
  void attach(Device& device);
  /// Holds the compute stream back until the last snapshot is copied. Call it before anything that
  /// a snapshot reads is written.
  void wait_for_copies();

 private:
  std::function<void()> start_copies(std::span<const ckpt::Copy> copies);

  Device* device_ = nullptr;
  std::unique_ptr<Event> updated_;
  /// One more than the writer has slots, so that none is recorded again while it is waited for.
  std::array<std::unique_ptr<Event>, 3> copied_;
  std::size_t snapshots_ = 0;
  Event* unawaited_ = nullptr;
  std::chrono::steady_clock::time_point next_look_;
  ckpt::Warn warn_;
  std::string mirror_;
  ckpt::Manager manager_;
  ckpt::HeldFolder folder_ = manager_.folder();
};

}  // namespace cairnn::train
