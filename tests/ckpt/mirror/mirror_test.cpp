// A mirror in a folder, and the same through the real rclone. tests/python/mirror has S3.

#include <filesystem>
#include <set>

#include "ckpt/samples.h"
#include "support/environment.h"

namespace cairnn::ckpt::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::Not;

class Mirror : public ::testing::TestWithParam<const char*> {
 protected:
  Manager open(const std::string& run, const Retention& retention = {.latest = 2}) {
    const auto warn = [this](const std::string& message) { warnings += message + '\n'; };
    return Manager(dir / run, retention, {.warn = warn},
                   {GetParam() + mirror.string(), 60, {"log.txt", "curves"}});
  }
  /// Each is mirrored before the next.
  void save_all(const std::string& run, const std::vector<SaveOptions>& saves,
                const Retention& retention = {.latest = 2}) {
    Manager manager = open(run, retention);
    for (const SaveOptions& options : saves) {
      save_step(manager, options);
      manager.wait_for_mirror();
    }
  }
  Steps mirrored(const char* folder = "save_model") const {
    return steps_of(list_checkpoints(mirror / folder));
  }
  std::int64_t resumed_step(const std::string& run) {
    const std::optional<Reader> latest = open(run).open_latest();
    EXPECT_TRUE(!latest || is_of_one_step(*latest));
    return latest ? latest->step().value() : -1;
  }
  std::map<Path, std::string> contents() const {
    std::map<Path, std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(mirror)) {
      if (entry.is_regular_file()) files[entry.path()] = read_file(entry.path());
    }
    return files;
  }
  static void flip_last_bit(const Path& file) {
    std::string bytes = read_file(file);
    bytes.back() ^= 1;
    write_file(file, bytes);
  }

  TempDir dir;
  const Path mirror = dir / "-a mirror: [é]*";
  const cairnn::testing::ScopedVariables misleading{
      {{"RCLONE_CONFIG", "/dev/null"}, {"RCLONE_MIN_AGE", "1d"}, {"RCLONE_DRY_RUN", "true"}}};
  std::string warnings;
};

INSTANTIATE_TEST_SUITE_P(In, Mirror, ::testing::Values("", ":local:"),
                         [](const auto& one) { return one.index == 0 ? "folder" : "rclone"; });

TEST_P(Mirror, IsPrunedByTheRunsRulesAndRestoresAnEmptyDisk) {
  const Retention retention{.latest = 2, .best = 2, .better = Better::higher};
  write_file(dir / "run/log.txt", "so far");
  write_file(dir / "run/curves/train/1", "points");
  write_file(dir / "run/private.txt", "stays here");
  save_all("run",
           {{.step = 1, .metric = 6, .keep_forever = true},
            {.step = 2, .metric = 2},
            {.step = 3, .metric = 4},
            {.step = 4},
            {.step = 5}},
           retention);
  EXPECT_EQ(mirrored(), (Steps{1, 4, 5}));
  EXPECT_EQ(mirrored("best_model"), (Steps{1, 3}));
  EXPECT_FALSE(exists(mirror / "private.txt"));
  EXPECT_FALSE(exists(mirror / "save_model/model-3"));

  fs::remove_all(dir / "run");
  Manager manager = open("run", retention);
  EXPECT_TRUE(is_of_one_step(manager.open_latest().value()));
  EXPECT_EQ(manager.latest()->step, 5);
  EXPECT_EQ(steps_of(manager.best()), (Steps{1, 3}));
  EXPECT_EQ(read_file(dir / "run/log.txt"), "so far");
  EXPECT_EQ(read_file(dir / "run/curves/train/1"), "points");
  // What was not fetched is still the mirror's to keep.
  save_step(manager, {.step = 6});
  manager.wait_for_mirror();
  EXPECT_EQ(mirrored(), (Steps{1, 5, 6}));
  EXPECT_EQ(warnings, "");
}

TEST_P(Mirror, KeepsTheOlderOneUntilAProvisionalSaveIsConfirmed) {
  Manager manager = open("run", {.latest = 1});
  save_step(manager, {.step = 1});
  manager.wait_for_mirror();
  save_step(manager, {.step = 2, .provisional = true});
  manager.wait_for_mirror();
  EXPECT_EQ(mirrored(), (Steps{1, 2}));
  manager.confirm(2);
  manager.wait_for_mirror();
  EXPECT_EQ(mirrored(), Steps{2});
}

TEST_P(Mirror, TakesASecondSaveOfAStep) {
  save_all("run", {{.step = 1}, {.step = 1, .metric = 3}});
  EXPECT_EQ(Reader::open(mirror / "save_model").metric(), 3);
  EXPECT_FALSE(exists(mirror / "save_model/.model-1.replaced"));
}

TEST_P(Mirror, GetsARunThatHadNoneAndItsLastSaveWithoutAWait) {
  {
    Manager plain(dir / "run");
    for (const int step : {1, 2, 3}) save_step(plain, {.step = step});
  }
  {
    Manager manager = open("run", {});
    save_step(manager, {.step = 4});
  }
  EXPECT_THAT(mirrored(), Contains(4));
  EXPECT_EQ(resumed_step("other"), 4);
}

TEST_P(Mirror, BringsAStaleFolderUpToDate) {
  save_all("first", {{.step = 1}});
  save_all("second", {{.step = 2, .metric = 1}, {.step = 3}});
  EXPECT_EQ(resumed_step("first"), 3);
  EXPECT_THAT(warnings, HasSubstr("was behind, so step 3 was fetched"));
  EXPECT_EQ(steps_of(open("first").best()), Steps{2});
}

TEST_P(Mirror, MendsDamageInTheRunFolder) {
  save_all("run", {{.step = 1}, {.step = 2}});
  flip_last_bit(dir / "run/save_model/model-2/model.safetensors");
  EXPECT_EQ(resumed_step("run"), 2);
  for (const char* name : {"model-1", "model-2"}) {
    flip_last_bit(dir / "run/save_model" / name / "model.safetensors");
  }
  EXPECT_EQ(resumed_step("run"), 2);
}

TEST_P(Mirror, NeverGetsACheckpointThatIsDamaged) {
  save_all("run", {{.step = 1}}, {.latest = 1});
  {
    Manager plain(dir / "run", {.latest = 1});
    save_step(plain, {.step = 2});
  }
  flip_last_bit(dir / "run/save_model/model-2/optimizer.safetensors");
  Manager manager = open("run", {.latest = 1});
  manager.confirm(2);
  EXPECT_THAT(thrown<MirrorError>([&] { manager.wait_for_mirror(); }), HasSubstr("is damaged"));
  EXPECT_EQ(mirrored(), Steps{1});
}

TEST_P(Mirror, PassesOverPartialAndDamagedCopiesAndThenReplacesThem) {
  save_all("run", {{.step = 1}, {.step = 2}, {.step = 3}, {.step = 4}}, {});
  fs::remove(mirror / "save_model/model-4/manifest.json");
  write_file(mirror / "save_model/model-4/model.safetensors.0a1b2c3d.partial", "rclone's");
  fs::resize_file(mirror / "save_model/model-3/optimizer.safetensors", 10);
  flip_last_bit(mirror / "save_model/model-2/model.safetensors");
  {
    Manager manager = open("new", {});
    EXPECT_EQ(manager.latest()->step, 1);
    EXPECT_THAT(warnings, AllOf(HasSubstr("model-3 in the mirror"),
                                HasSubstr("model-2 in the mirror"), Not(HasSubstr("model-4"))));
    // It has the very manifest of the damaged one.
    save_step(manager, {.step = 2});
    manager.wait_for_mirror();
  }
  EXPECT_EQ(mirrored(), (Steps{1, 2}));
  EXPECT_FALSE(exists(mirror / "save_model/model-4"));
  EXPECT_EQ(resumed_step("third"), 2);
}

TEST_P(Mirror, ThatIsAllDamagedIsNoFreshStart) {
  save_all("run", {{.step = 1}});
  flip_last_bit(mirror / "save_model/model-1/model.safetensors");
  const auto before = contents();
  EXPECT_THAT(thrown<DamagedError>([&] { open("new"); }),
              HasSubstr("every checkpoint in the mirror"));
  EXPECT_EQ(contents(), before);
  EXPECT_TRUE(fs::is_empty(dir / "new/save_model"));
}

TEST_P(Mirror, OfAnotherRunIsRefused) {
  save_all("run", {{.step = 5}});
  const auto before = contents();
  {
    Manager plain(dir / "other");
    save_step(plain, {.step = 9});
  }
  EXPECT_THAT(thrown<InputError>([&] { open("other"); }), HasSubstr("belongs to another run"));
  // So it is once its own folder holds a new run.
  {
    Manager plain(dir / "run");
    plain.discard_all();
    save_step(plain, {.step = 1});
  }
  EXPECT_THAT(thrown<InputError>([&] { open("run"); }), HasSubstr("belongs to another run"));
  EXPECT_EQ(contents(), before);
}

TEST_P(Mirror, IsNotMadeOverARunFolderOrFilesOfTheSameNames) {
  write_file(mirror / "log.txt", "mine");
  EXPECT_THAT(thrown<InputError>([&] { open("run"); }), HasSubstr("it has log.txt"));
  fs::remove(mirror / "log.txt");
  {
    Manager plain(mirror);
    save_step(plain, {.step = 1});
  }
  EXPECT_THAT(thrown<InputError>([&] { open("run"); }), HasSubstr("is a run folder"));
  fs::remove(mirror / ".lock");
  EXPECT_THAT(thrown<InputError>([&] { open("run"); }), HasSubstr("it has save_model/model-1"));
}

TEST_P(Mirror, DeletesNothingForeign) {
  write_file(mirror / "thesis.txt", "foreign");
  save_all("run", {{.step = 1}}, {.latest = 1});
  const std::set<Path> foreign = {"thesis.txt",
                                  "save_model/notes.txt",
                                  "save_model/model-1/notes.txt",
                                  "save_model/model-1/sub/model.safetensors",
                                  "save_model/model-2/notes.txt",
                                  "save_model/model-7/notes.txt",
                                  "save_model/mine/model.safetensors"};
  for (const Path& name : foreign) write_file(mirror / name, "foreign");
  save_all("run", {{.step = 2}}, {.latest = 1});
  EXPECT_FALSE(exists(mirror / "save_model/model-1/model.safetensors"));
  EXPECT_EQ(resumed_step("new"), 2);
  open("run").discard_all();
  EXPECT_EQ(resumed_step("newer"), -1);
  for (const Path& name : foreign) EXPECT_EQ(read_file(mirror / name), "foreign") << name;
}

TEST_P(Mirror, AfterADiscardRefusesStaleCopiesOfTheOldRun) {
  save_all("run", {{.step = 5}});
  EXPECT_EQ(resumed_step("stale"), 5);
  open("run").discard_all();
  save_all("run", {{.step = 1}});
  EXPECT_EQ(mirrored(), Steps{1});
  EXPECT_THAT(thrown<InputError>([&] { open("stale"); }), HasSubstr("belongs to another run"));
}

TEST_P(Mirror, FollowsARewindThatItWasNotThereFor) {
  save_all("run", {{.step = 1}, {.step = 2}, {.step = 3, .metric = 1}}, {});
  Manager(dir / "run").rewind(1);
  EXPECT_EQ(resumed_step("run"), 1);
  save_all("run", {{.step = 2, .metric = 5}}, {});
  EXPECT_EQ(mirrored(), (Steps{1, 2}));
  EXPECT_EQ(mirrored("best_model"), Steps{2});
  const auto is_set_aside = [](const auto& file) {
    return file.first.string().find("save_model/model-3.abandoned-") != std::string::npos;
  };
  EXPECT_TRUE(std::ranges::any_of(contents(), is_set_aside));
  // It is followed once: the steps after it are the run's again.
  save_all("second", {{.step = 3}});
  EXPECT_EQ(resumed_step("run"), 3);
}

TEST_P(Mirror, KeepsWhatAnotherHostDidSinceARewindThatItMissed) {
  save_all("first", {{.step = 1}});
  {
    Manager offline(dir / "first");
    save_step(offline, {.step = 2});
    offline.rewind(1);
  }
  save_all("second", {{.step = 2, .metric = 1}, {.step = 9}});
  save_all("first", {{.step = 10}});
  EXPECT_EQ(mirrored(), (Steps{9, 10}));
  EXPECT_EQ(steps_of(open("first").best()), Steps{2});
}

TEST_P(Mirror, GivesARewindTheOlderCheckpointsThatWereNotFetched) {
  save_all("run", {{.step = 1}, {.step = 3}, {.step = 5}}, {});
  Manager manager = open("new", {});
  manager.rewind(4);
  EXPECT_EQ(manager.open_latest().value().step(), 3);
  manager.rewind(0);
  manager.wait_for_mirror();
  EXPECT_EQ(resumed_step("third"), -1);
}

TEST_P(Mirror, ThatHasLostItsCheckpointsIsNoFreshStart) {
  save_all("run", {{.step = 1}});
  fs::remove(mirror / "save_model/model-1/manifest.json");
  EXPECT_THAT(thrown<DamagedError>([&] { open("new"); }), HasSubstr("is lost"));
}

TEST_P(Mirror, AReplicasLostFileIsMendedInBothDirections) {
  save_all("run", {{.step = 1}});
  const Path file = "save_model/model-1/replica-1.safetensors";
  fs::remove(dir / "run" / file);
  EXPECT_EQ(resumed_step("run"), 1);
  fs::remove(mirror / file);
  open("run").wait_for_mirror();
  EXPECT_EQ(read_file(mirror / file), read_file(dir / "run" / file));
}

TEST_P(Mirror, IsNeitherTakenNorDiscardedByOneThatHasOnlyFetched) {
  Manager trainer = open("run");
  save_step(trainer, {.step = 1});
  trainer.wait_for_mirror();
  open("reader").wait_for_mirror();
  EXPECT_TRUE(open("reader").is_unclaimed());
  EXPECT_THAT(thrown<InputError>([&] { open("reader").discard_all(); }),
              HasSubstr("not discarded"));
  save_step(trainer, {.step = 2});
  trainer.wait_for_mirror();
  EXPECT_FALSE(trainer.is_unclaimed());
  save_all("reader", {{.step = 3}});
  EXPECT_FALSE(open("reader").is_unclaimed());
}

TEST_P(Mirror, GoesToTheProcessThatResumedLast) {
  Manager zombie = open("first");
  save_step(zombie, {.step = 1});
  zombie.wait_for_mirror();
  save_all("second", {{.step = 2}});
  save_step(zombie, {.step = 3});
  EXPECT_THAT(thrown<MirrorError>([&] { zombie.wait_for_mirror(); }), HasSubstr("another process"));
  EXPECT_EQ(mirrored(), (Steps{1, 2}));
}

TEST_P(Mirror, ThatIsWipedIsFilledAgain) {
  write_file(dir / "run/log.txt", "so far");
  Manager manager = open("run");
  save_step(manager, {.step = 1, .metric = 1});
  manager.wait_for_mirror();
  fs::remove_all(mirror);
  manager.wait_for_mirror();
  EXPECT_EQ(mirrored("best_model"), Steps{1});
  EXPECT_EQ(read_file(mirror / "log.txt"), "so far");
}

TEST_P(Mirror, AFetchCanBeUndoneAndLeavesTheMirrorAsItWas) {
  write_file(dir / "run/log.txt", "theirs");
  save_all("run", {{.step = 1}});
  const auto before = contents();
  {
    Manager manager = open("new");
    EXPECT_TRUE(manager.undo_fetch());
    EXPECT_FALSE(manager.latest());
  }
  EXPECT_FALSE(exists(dir / "new/log.txt"));
  EXPECT_EQ(contents(), before);
  EXPECT_FALSE(open("run").undo_fetch());
}

TEST_P(Mirror, OfVersionOneOpens) {
  fs::copy(cairnn::testing::fixture("run_v1/run"), mirror, fs::copy_options::recursive);
  fs::copy(cairnn::testing::fixture("mirror_v1/top"), mirror);
  Manager manager = open("run");
  EXPECT_EQ(manager.open_latest()->step(), 33);
  EXPECT_EQ(manager.open_best()->step(), 26);
}

TEST(MirrorName, IsCheckedAndItsSecretsAreNotRepeated) {
  const TempDir dir;
  const auto refusal = [&](const std::string& name) {
    return thrown<InputError>([&] { Manager(dir / "run", {}, {}, {name}); });
  };
  for (const char* name :
       {":s3,secret_access_key=hunter2:bucket", "s3,key=hunter2/K7/b:bucket",
        "s3,pass='hunter2:/':bucket", "s3://me:hunter2@bucket/run", ":s3,endpoint=hunter2"}) {
    EXPECT_THAT(refusal(name), AllOf(HasSubstr("rclone config"), Not(HasSubstr("hunter2"))));
  }
  EXPECT_FALSE(exists(dir / "run"));
  EXPECT_THAT(refusal(dir / "run/"), HasSubstr("is the run folder"));
  fs::create_directory_symlink(dir / "run", dir / "link");
  EXPECT_THAT(refusal(dir / "link/mirror"), HasSubstr("lies in it"));
  write_file(dir / "file", "");
  EXPECT_THAT(refusal(dir / "file"), HasSubstr("is a file"));
  const cairnn::testing::ScopedVariables no_rclone({{"PATH", dir.path()}});
  EXPECT_THAT(refusal("s3:bucket"), HasSubstr("needs rclone"));
}

}  // namespace
}  // namespace cairnn::ckpt::test
