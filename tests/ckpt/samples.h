#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "cairnn/ckpt/manager.h"
#include "ckpt/memory_files.h"
#include "support/files.h"

namespace cairnn::ckpt::test {

using cairnn::testing::read_file;
using cairnn::testing::TempDir;
using cairnn::testing::write_file;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

using Floats = std::vector<float>;
using Steps = std::vector<std::int64_t>;

inline TensorRef view_of(Floats& values, const Shape& shape = {}) {
  return {values.data(), DType::f32, shape.empty() ? Shape{std::ssize(values)} : shape};
}

/// The message of the exception of type E that `action` throws; others pass through.
template <typename E>
std::string thrown(const std::function<void()>& action) {
  try {
    action();
  } catch (const E& error) {
    return error.what();
  }
  return "nothing was thrown";
}

/// Named float vectors, all weights.
struct Weighted : Trackable {
  std::map<std::string, Floats> weights;

  explicit Weighted(std::initializer_list<std::pair<const std::string, Floats>> values = {})
      : weights(values) {}
  void visit(Visitor& visitor) override {
    for (auto& [name, values] : weights) visitor.tensor(name, view_of(values));
  }
};

/// State of each kind that a trainer has, all holding one number.
struct Training : Trackable {
  Floats weight, moment, average, carried0, carried1;
  std::int64_t step = 0;

  explicit Training(std::int64_t number = -1, std::size_t size = 6)
      : weight(size), moment(size), average(size), carried0(2), carried1(2) {
    fill(number);
  }

  void fill(std::int64_t number) {
    for (Floats* values : {&weight, &moment, &average, &carried0, &carried1}) {
      std::fill(values->begin(), values->end(), static_cast<float>(number));
    }
    step = number;
  }

  bool holds(std::int64_t number) const {
    const Training other(number, weight.size());
    return weight == other.weight && moment == other.moment && average == other.average &&
           carried0 == other.carried0 && carried1 == other.carried1 && step == number;
  }

  void visit(Visitor& visitor) override {
    visitor.tensor("weight", view_of(weight));
    visitor.scalar("step", &step);
    visitor.group("adam", [&](Visitor& adam) { adam.slot(view_of(weight), "m", view_of(moment)); });
    visitor.average(view_of(weight), view_of(average));
    visitor.partitioned(
        "carried", {4},
        {{view_of(carried0), {0}, "replica-0"}, {view_of(carried1), {2}, "replica-1"}},
        {.auxiliary = true, .resizable = true});
  }
};

/// Saves a Training that holds the step, and waits.
inline SaveResult save_step(Manager& manager, SaveOptions options, std::size_t size = 6) {
  Training state(options.step, size);
  options.side_files.emplace("param.json", "{}");
  return manager.save(Plan(state), std::move(options)).wait();
}

/// Whether a checkpoint that save_step made is whole, and all of its own step.
inline bool is_of_one_step(const Reader& checkpoint) {
  Training state(-1, checkpoint.tensor("weight").shape[0]);
  restore(checkpoint, state, {.mode = RestoreMode::strict});
  return state.holds(checkpoint.step().value());
}

inline Steps steps_of(const std::vector<CheckpointInfo>& checkpoints) {
  Steps steps;
  for (const CheckpointInfo& info : checkpoints) steps.push_back(info.step.value());
  return steps;
}

/// A run in memory, and the warnings that it gave.
class InMemory : public ::testing::Test {
 protected:
  Manager manage(const Retention& retention = {}) {
    return Manager(run, retention, {.warn = warn, .files = &files});
  }
  Reader open(const Path& path, bool prefer_best = false) {
    return Reader::open(path, {.prefer_best = prefer_best, .warn = warn, .files = &files});
  }
  Steps steps_in(const Path& folder) {
    return steps_of(list_checkpoints(folder, Listing::distinct, files));
  }
  Reader saved(const Plan& plan, const Path& path = "/saved") {
    Writer({.files = &files}).save(plan, path).wait();
    return open(path);
  }
  Reader saved(const GraphView& graph, const Path& path = "/saved") {
    return saved(Plan(graph), path);
  }

  MemoryFiles files;
  std::vector<std::string> warnings;
  const Warn warn = [this](const std::string& message) { warnings.push_back(message); };
  const Path run = "/run";
  const Path recent = run / "save_model";
  const Path best = run / "best_model";
};

inline std::vector<std::string> keys_of(const Reader& checkpoint) {
  std::vector<std::string> keys;
  for (const TensorInfo& tensor : checkpoint.tensors()) keys.push_back(tensor.key);
  return keys;
}

}  // namespace cairnn::ckpt::test
