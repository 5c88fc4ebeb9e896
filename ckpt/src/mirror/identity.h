// What ties a run folder to its mirror: a file of the same name in both, with the run's random id.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "files/held_files.h"

namespace cairnn::ckpt {

inline constexpr const char* kIdentityName = "cairnn-mirror.json";

struct Identity {
  std::string run;
  /// In the run folder only: the run went back to this step, and the mirror has yet to follow.
  std::optional<std::int64_t> rewound_to;

  /// Nothing if the text is no identity. Throws InputError for a later version.
  static std::optional<Identity> parse(std::string_view text);
  std::string text() const;
};

std::string random_id();

/// A run folder's own. It is kept up even by a manager that has no mirror, since the next one may
/// have. Any thread may use it.
class IdentityFile {
 public:
  explicit IdentityFile(std::shared_ptr<HeldFiles> run) : run_(std::move(run)) {}

  std::optional<Identity> get();
  void set(const Identity& identity);
  /// The folder is to hold another run, which the old one's mirror must not take for its own.
  void forget();
  void note_rewind(std::int64_t step);
  void note_rewind_followed(std::int64_t step);

 private:
  Path path() const { return run_->folder() / kIdentityName; }

  std::shared_ptr<HeldFiles> run_;
  std::recursive_mutex mutex_;
};

}  // namespace cairnn::ckpt
