// The checkpoint library's released catch clauses. Run it in an empty folder.

#include <cairnn/ckpt/manager.h>

#include "../catches.h"

using namespace cairnn::ckpt;

int main() {
  float values[2] = {};
  Object one([&](Visitor& visitor) { visitor.tensor("w", {values, DType::f32, {1}}); });
  Object two([&](Visitor& visitor) { visitor.tensor("w", {values, DType::f32, {2}}); });
  Manager manager("run");
  const Path saved = manager.save(Plan(one), {}).wait().path;

  expect_caught<CheckpointNotFound>([] { Reader::open("absent"); });
  expect_caught<TensorNotFound>([] { Reader::open("run").load("absent"); });
  expect_caught<MismatchError>([&] { restore(Reader::open("run"), two); });
  expect_caught<LockedError>([] { Manager second("run"); });
  expect_caught<InputError>([] { byte_size(DType::f32, {-1}); });
  expect_caught<IoError>([] { system_files().open("absent"); });
  std::filesystem::resize_file(saved / "model.safetensors", 1);
  expect_caught<DamagedError>([&] { Reader::open(saved).verify(); });
}
