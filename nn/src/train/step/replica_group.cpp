#include "train/step/replica_group.h"

#include <fmt/core.h>

#include <algorithm>

namespace cairnn::train {
namespace {

constexpr char kBadInput = 'i';
constexpr char kFailure = 'f';
constexpr const char* kStillWorking = "w";

}  // namespace

StreamRange ReplicaGroup::share(std::int64_t streams, int of_rank) const {
  const std::int64_t each = streams / size();
  const std::int64_t spare = streams % size();
  return {of_rank * each + std::min<std::int64_t>(of_rank, spare),
          each + (of_rank < spare ? 1 : 0)};
}

void ReplicaGroup::broadcast(std::string& bytes) const {
  if (control_ != nullptr) control_->broadcast(bytes);
}

std::vector<std::string> ReplicaGroup::all_gather(std::string_view mine) const {
  if (control_ == nullptr) return {std::string(mine)};
  return control_->all_gather(mine);
}

std::unique_ptr<Collective> ReplicaGroup::make_collective(Device& device) const {
  if (control_ == nullptr) return nullptr;
  try {
    return device.make_collective(*control_);
  } catch (const InputError& refusal) {
    throw SharedInputError(refusal.what());  // all replicas judge their placement alike
  }
}

void ReplicaGroup::together(const std::function<void()>& work) const {
  if (control_ == nullptr) return work();
  std::string outcome;
  is_working_ = true;
  try {
    work();
  } catch (const ReplicaError&) {
    throw;
  } catch (const Error& error) {
    outcome = (error.is_bad_input() ? kBadInput : kFailure) + std::string(error.what());
  } catch (const std::exception& error) {
    outcome = kFailure + std::string(error.what());
  }
  is_working_ = false;
  std::vector<std::string> outcomes = all_gather(outcome);
  while (std::ranges::count(outcomes, kStillWorking) > 0) outcomes = all_gather(outcome);
  for (int failed = 0; failed < size(); ++failed) {
    if (outcomes[failed].empty()) continue;
    const std::string message =
        (failed == 0 ? "" : fmt::format("replica {}: ", failed)) + outcomes[failed].substr(1);
    if (outcomes[failed].front() == kBadInput) throw SharedInputError(message);
    throw SharedError(message);
  }
}

void ReplicaGroup::keep_others_waiting() const {
  if (is_working_) all_gather(kStillWorking);
}

std::string ReplicaGroup::from_root(const std::function<std::string()>& work) const {
  std::string result;
  on_root([&] { result = work(); });
  broadcast(result);
  return result;
}

bool ReplicaGroup::any(bool mine) const {
  return std::ranges::count(all_gather(mine ? "yes" : ""), "yes") > 0;
}

void ReplicaGroup::require_same(std::string_view value, std::string_view complaint) const {
  const std::vector<std::string> values = all_gather(value);
  for (int other = 1; other < size(); ++other) {
    if (values[other] != values[0]) {
      throw SharedInputError(fmt::format("replicas 0 and {} {}", other, complaint));
    }
  }
}

}  // namespace cairnn::train
