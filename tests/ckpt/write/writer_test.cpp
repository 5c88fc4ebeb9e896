#include <atomic>
#include <cstring>
#include <future>
#include <numeric>
#include <thread>

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

using Writing = InMemory;

Writer counting_writer(FileSystem& files, int& slots) {
  const auto allocate = [&slots](std::size_t bytes) {
    ++slots;
    return SlotMemory(new std::byte[bytes], [](std::byte* memory) { delete[] memory; });
  };
  return Writer({.allocate = allocate, .files = &files});
}

TEST_F(Writing, EverySavedValueIsOfOneStepWhileTheWriterIsSlow) {
  files.before = [](const std::string&, const Path&) { std::this_thread::yield(); };
  Training state;
  const Plan plan(state);
  Manager manager = manage({.latest = 0});
  for (std::int64_t step = 0; step < 40; ++step) {
    state.fill(step);
    manager.save(plan, {.step = step});
    manager.confirm(step);
    state.fill(-1);
  }
  manager.wait();
  EXPECT_EQ(manager.poll().size(), 40);
  EXPECT_THAT(manager.poll(), IsEmpty());
  for (int step = 0; step < 40; ++step)
    EXPECT_TRUE(is_of_one_step(open(recent / ("model-" + std::to_string(step)))));
}

TEST_F(Writing, StateThatGrowsALittleAtEachSaveSeldomNeedsANewSlot) {
  int slots = 0;
  Writer writer = counting_writer(files, slots);
  std::vector<std::byte> memory(3 << 20);
  for (std::int64_t save = 0; save < 8; ++save) {
    const TensorRef tensor{memory.data(), DType::u8, {(2 << 20) + save * 4096}};
    writer.save(Plan::of({.tensors = {{"history", tensor}}}), "/a").wait();
  }
  EXPECT_EQ(slots, 2);
}

TEST_F(Writing, TwoSavesReturnWhileTheDiskHangsAndTheThirdWaitsForASlot) {
  std::promise<void> disk_wakes;
  files.before = [awake = disk_wakes.get_future().share()](const std::string&, const Path&) {
    awake.wait();
  };
  int slots = 0;
  Writer writer = counting_writer(files, slots);
  Training state(0);
  const Plan plan(state);
  const Ticket first = writer.save(plan, "/a");
  const Ticket second = writer.save(plan, "/b");
  EXPECT_FALSE(first.done() || second.done());
  EXPECT_THAT(writer.poll(), IsEmpty());

  auto third = std::async(std::launch::async, [&] { return writer.save(plan, "/c"); });
  EXPECT_EQ(third.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  disk_wakes.set_value();
  const SaveResult result = third.get().wait();
  EXPECT_TRUE(first.done() && second.done());
  EXPECT_LE(result.slot_wait_ms, result.stall_ms);
  EXPECT_LE(result.stall_ms, result.durable_ms);
  EXPECT_EQ(slots, 2);
}

TEST_F(Writing, DeviceMemoryIsTouchedOnlyByTheCallersCopies) {
  // The "device" addresses hold other values than the device's copies give.
  Floats addresses(3, -1);
  Floats device{1, 2, 3};
  Object model([&](Visitor& visitor) {
    visitor.tensor("w", {addresses.data(), DType::f32, {3}, true});
  });
  EXPECT_THROW(Writer({.files = &files}).save(Plan(model), "/saved"), InputError);
  const auto download = [&](std::span<const Copy> copies) -> std::function<void()> {
    EXPECT_EQ(copies[0].source, addresses.data());
    return [&, copy = copies[0]] { std::memcpy(copy.slot, device.data(), copy.bytes); };
  };
  Writer({.download = download, .files = &files}).save(Plan(model), "/saved").wait();

  EXPECT_THROW(restore(open("/saved"), model), InputError);
  device.assign(3, 0);
  restore(open("/saved"), model, {.upload = [&](void* to, const void* from, std::size_t bytes) {
            std::memcpy(&device[static_cast<float*>(to) - addresses.data()], from, bytes);
          }});
  EXPECT_THAT(device, ElementsAre(1, 2, 3));
  EXPECT_THAT(addresses, Each(-1));
}

TEST_F(Writing, FailedDeviceCopiesFailTheirSaveAndFreeTheSlot) {
  Floats values(3);
  Object model([&](Visitor& visitor) {
    visitor.tensor("w", {values.data(), DType::f32, {3}, true});
  });
  const auto download = [](std::span<const Copy>) -> std::function<void()> {
    return [] { throw std::runtime_error("the device fell off the bus"); };
  };
  Writer writer({.download = download, .warn = warn, .files = &files});
  for (int save = 0; save < 3; ++save)
    EXPECT_THROW(writer.save(Plan(model), "/saved").wait(), std::runtime_error);
  EXPECT_THAT(files.names("/"), IsEmpty());
}

TEST_F(Writing, UnsafeSideFileNamesAndNegativeStepsAreRefused) {
  Training state;
  Writer writer({.files = &files});
  for (const char* name : {"", "../x", "a/b", ".hidden", "manifest.json", "model.safetensors"}) {
    EXPECT_THROW(writer.save(Plan(state), "/saved", {.side_files = {{name, "x"}}}), InputError)
        << name;
  }
  EXPECT_THROW(writer.save(Plan(state), "/saved", {.step = -1}), InputError);
}

TEST(WritingOnDisk, ALargeStateGoesThroughTheThreadedCopyAndChecksumsUnchanged) {
  const TempDir dir;
  std::vector<std::int32_t> values(9'000'001);
  std::iota(values.begin(), values.end(), 0);
  Object model([&](Visitor& visitor) {
    visitor.tensor("a", {values.data(), DType::i32, {1001}});
    visitor.tensor("b", {&values[1001], DType::i32, {std::ssize(values) - 1001}});
  });
  Writer().save(Plan(model), dir / "new/saved").wait();
  const auto expected = values;
  std::memset(values.data(), 0, values.size() * sizeof values[0]);
  restore(Reader::open(dir / "new"), model);
  EXPECT_TRUE(values == expected);
}

TEST(WritingOnDisk, AReaderAlwaysGetsWholeDataFromAFastWriterThatKeepsOne) {
  const TempDir dir;
  Manager manager(dir.path(), {.latest = 1});
  save_step(manager, {.step = 0});
  std::atomic<bool> done = false;
  std::jthread writer([&] {
    for (std::int64_t step = 1; step < 30; ++step) save_step(manager, {.step = step / 2});
    done = true;
  });
  const Warn complain = [](const std::string& message) { ADD_FAILURE() << message; };
  do {
    ASSERT_TRUE(is_of_one_step(Reader::open(dir.path(), {.warn = complain})));
  } while (!done);
}

}  // namespace
}  // namespace cairnn::ckpt::test
