// What other programs' names for their files say. Nothing here looks at a file.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/ckpt/file_system.h"

namespace cairnn::ckpt {

inline constexpr std::string_view kShardIndexSuffix = ".index.json";

/// The parts of a name such as "model-00001-of-00002.safetensors".
struct ShardName {
  std::string before;  ///< "model-"
  std::string digits;  ///< "00001"
  std::string after;   ///< "-of-00002.safetensors"
  std::int64_t count = 0;
  std::optional<std::int64_t> number;  ///< what the digits spell, unless it is too large

  /// The name that we give to the whole set, which no file has: "model-N-of-00002.safetensors".
  std::string of_set() const { return before + "N" + after; }
  bool is_of_set() const { return digits == "N"; }
};

/// Takes the name of a shard or of a set, but not "epoch-1-of-9.pt".
std::optional<ShardName> parse_shard_name(std::string_view name);

/// The name without its extension, and without the marks of a shard set or of an index.
std::string base_name(std::string_view name);

struct Counter {
  enum class Unit { unnamed, steps, epochs };
  Unit unit = Unit::unnamed;
  std::int64_t value = 0;

  friend bool operator==(const Counter&, const Counter&) = default;
};

/// The whole numbers in a name that grow as a run goes on: 3 and 540 in "epoch=3-step=540.ckpt",
/// but none in "loss-1.72.pt", "rank-1.pt", "resnet50.pt", "net_125M.pt" or "net_31-12-2025.pt".
std::vector<Counter> counters_in_name(std::string_view name);

/// The step in a name such as "model.ckpt-3-540.pt" or "epoch=3-step=540.ckpt".
std::optional<std::int64_t> step_in_name(const Path& path);

/// What a name says, before any number, beyond that it is a save. One model's saves agree in it, as
/// "best.pt" and "epoch_3.pt" do, and "generator.pt" and "discriminator.pt" do not.
std::string series_of(std::string_view name);
/// Such as "epoch_3" or "checkpoint_3", but not "run-3" or "3".
bool names_a_numbered_save(std::string_view name);
/// Each number becomes one '#'.
std::string without_numbers(std::string_view name);

/// For the fixed names of a model's file, such as "model.safetensors", how much each is preferred
/// where a folder has several. It is 0 for any other name.
int model_preference(std::string_view name);

/// An optimizer's, a scheduler's, a generator's or the like, which is no model.
bool is_training_state_name(std::string_view name);
/// Such as "model_1.safetensors", which is what Accelerate calls its second model.
bool is_further_model_name(std::string_view name);
/// One process's part, such as "mp_rank_00_model_states.pt" or "consolidated.00.pth".
bool is_rank_name(std::string_view name);
/// "checkpoint-<n>" or "checkpoint_<n>", as Hugging Face's Trainer and Accelerate name their saves.
bool is_trainer_save_name(std::string_view name);
/// Such as "best.pt" or "last.ckpt": one of several saves, though it has no number.
bool names_a_choice(std::string_view name);
bool is_unfinished_name(std::string_view name);

enum class Extension {
  other,
  ambiguous,  ///< ".bin" or ".pkl", which hold all kinds of things
  unread,     ///< a model in a format that we do not read
  arrays,
  checkpoint
};
Extension extension_kind(std::string_view name);

/// Such a file is bad, not ignored, if it holds anything but a checkpoint.
bool is_meant_as_checkpoint(std::string_view name);

}  // namespace cairnn::ckpt
