// A mirror that hangs, fails or loses its power, on the file system in memory.

#include <fmt/core.h>

#include <atomic>
#include <future>
#include <random>
#include <semaphore>

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

bool is_in_mirror(const Path& path) { return path.native().starts_with("/far"); }

class Outage : public InMemory {
 protected:
  Outage() { files.make_dir("/far"); }

  Manager mirrored(const Path& folder = "/run", double timeout = 60) {
    return Manager(folder, {.latest = 1}, {.warn = warn, .files = &files}, {"/far/copy", timeout});
  }
  /// From now on the mirror fails while `is_down`.
  void allow_failures() {
    files.before = [this](const std::string&, const Path& path) {
      if (is_down && is_in_mirror(path)) throw IoError("the far disk", EIO);
    };
  }

  std::atomic<bool> is_down = false;
};

TEST_F(Outage, SavesGoOnWhileTheMirrorHangsAndItSkipsToTheNewest) {
  std::binary_semaphore is_stuck(0);
  std::promise<void> release;
  Steps arrived;
  std::atomic<bool> has_hung = false;
  files.before = [&, released = release.get_future().share()](const auto& what, const Path& path) {
    if (!is_in_mirror(path)) return;
    if (what == "rename" && path.filename().native().starts_with("model-")) {
      arrived.push_back(std::stoi(path.filename().string().substr(6)));
    }
    if (what != "create" || path.filename() != "model.safetensors" || has_hung.exchange(true))
      return;
    is_stuck.release();
    released.wait();
  };
  Manager manager = mirrored();
  save_step(manager, {.step = 1});
  is_stuck.acquire();
  for (int step = 2; step <= 9; ++step) save_step(manager, {.step = step});
  EXPECT_EQ(steps_in(recent), Steps{9});
  release.set_value();
  manager.wait_for_mirror();
  // The first arrives whole, though it was pruned here while it was on its way.
  EXPECT_EQ(arrived, (Steps{1, 9}));
  EXPECT_EQ(steps_in("/far/copy"), Steps{9});
  EXPECT_THAT(files.names(recent), ElementsAre("checkpoint", "model-9"));
}

TEST_F(Outage, TheWaitForAMirrorThatHangsHasALimit) {
  std::promise<void> release;
  files.before = [&, released = release.get_future().share()](const auto& what, const Path& path) {
    if (is_in_mirror(path) && what == "create") released.wait();
  };
  {
    Manager plain = manage();
    save_step(plain, {.step = 1});
  }
  Manager manager = mirrored(run, 0.2);
  EXPECT_THAT(thrown<MirrorError>([&] { manager.wait_for_mirror(); }),
              HasSubstr("took over 0.2 seconds"));
  release.set_value();
}

TEST_F(Outage, AnAbsentMirrorIsWarnedOfOnceAndCatchesUp) {
  allow_failures();
  std::binary_semaphore has_warned(0);
  const auto listen = [&](const std::string& message) {
    warnings.push_back(message);
    if (warnings.size() == 1) has_warned.release();
  };
  {
    Manager manager(run, {}, {.warn = listen, .files = &files}, {"/far/copy"});
    is_down = true;
    save_step(manager, {.step = 1, .metric = 1});
    has_warned.acquire();
    save_step(manager, {.step = 2});
    is_down = false;
    manager.wait_for_mirror();
  }
  EXPECT_THAT(warnings[0], AllOf(HasSubstr("will keep trying"), HasSubstr("the far disk")));
  EXPECT_EQ(std::ranges::count(warnings, warnings[0]), 1);
  EXPECT_EQ(open("/far/copy").step(), 2);
  EXPECT_EQ(open("/far/copy", true).step(), 1);
}

TEST_F(Outage, OnlyARunWithACheckpointStartsWithoutItsMirror) {
  allow_failures();
  {
    Manager manager = mirrored();
    save_step(manager, {.step = 1});
  }
  is_down = true;
  EXPECT_THAT(thrown<MirrorError>([&] { mirrored("/new"); }), HasSubstr("nothing is started"));
  {
    Manager manager = mirrored("/run", 0.2);
    save_step(manager, {.step = 2});
    EXPECT_THAT(thrown<MirrorError>([&] { manager.wait_for_mirror(); }),
                HasSubstr("/run is unharmed"));
    EXPECT_THAT(thrown<MirrorError>([&] { manager.discard_all(); }),
                HasSubstr("cannot be reached"));
  }
  EXPECT_THAT(warnings[0], HasSubstr("going on from step 1"));
  EXPECT_EQ(steps_in(recent), Steps{2});
}

TEST_F(Outage, AFolderWhoseParentIsMissingIsNoEmptyMirror) {
  const auto start = [&] { Manager(run, {}, {.files = &files}, {"/unmounted/copy"}); };
  EXPECT_THAT(thrown<MirrorError>(start), HasSubstr("there is no folder /unmounted"));
}

TEST_F(Outage, AStaleFolderDoesNotWriteOverAMirrorThatIsAhead) {
  allow_failures();
  for (const auto& [folder, step] : {std::pair{"/run", 1}, {"/second", 5}}) {
    Manager manager = mirrored(folder);
    save_step(manager, {.step = step});
  }
  is_down = true;
  Manager stale = mirrored("/run", 0.2);
  is_down = false;
  save_step(stale, {.step = 2});
  EXPECT_THROW(stale.wait_for_mirror(), MirrorError);
  EXPECT_EQ(steps_in("/far/copy"), Steps{5});
}

/// What is wrong with a run that comes from the mirror onto a new disk; empty if nothing is.
std::string fault_on_a_new_disk(MemoryFiles& files, std::int64_t promised) try {
  std::string fault;
  const Warn complain = [&](const std::string& message) { fault = message; };
  Manager manager("/new", {}, {.warn = complain, .files = &files}, {"/far/copy"});
  const std::optional<Reader> latest = manager.open_latest();
  if (latest && !is_of_one_step(*latest)) return "wrong values";
  if ((latest ? latest->step() : -1) < promised) return "a mirrored checkpoint is lost";
  if (promised >= 2 && manager.best().empty()) return "the best is lost";
  return fault;
} catch (const Error& error) {
  return error.what();
}

TEST_F(Outage, ACrashAtAnyMomentLeavesTheLastAwaitedCheckpointWhole) {
  files.sync_dir("/");
  std::atomic<std::int64_t> promised = -1;
  std::vector<std::string> faults;
  int crashes = 0;
  std::minstd_rand random;
  files.before = [&](const std::string& what, const Path& path) {
    if (!is_in_mirror(path) || what == "kind" || what == "list" || what == "open" || what == "read")
      return;
    const std::int64_t owed = promised;
    for (const auto& image :
         {files.after_kill(), files.after_power_cut([&] { return random() % 2 == 0; })}) {
      const std::string fault = fault_on_a_new_disk(*image, owed);
      if (!fault.empty()) faults.push_back(fmt::format("{} {}: {}", what, path.string(), fault));
      ++crashes;
    }
  };
  {
    Manager manager = mirrored();
    for (const SaveOptions& options : std::vector<SaveOptions>{
             {.step = 1}, {.step = 2, .metric = 5}, {.step = 3}, {.step = 3, .metric = 9}}) {
      save_step(manager, options);
      manager.wait_for_mirror();
      promised = options.step;
    }
  }
  EXPECT_THAT(faults, IsEmpty());
  EXPECT_GT(crashes, 200);
}

}  // namespace
}  // namespace cairnn::ckpt::test
