#include <cerrno>

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

class Faults : public InMemory {
 protected:
  void fail(const std::string& failing, int code, const std::string& within = {}) {
    files.before = [=](const std::string& operation, const Path& path) {
      if (operation == failing && path.string().find(within) != std::string::npos) {
        throw IoError("cannot " + operation + " " + path.string(), code);
      }
    };
  }

  void save_steps(const std::vector<SaveOptions>& saves, const Retention& retention = {}) {
    Manager manager = manage(retention);
    for (const SaveOptions& options : saves) save_step(manager, options);
  }

  void flip(const Path& file) { files.contents(file).back() ^= 1; }
};

TEST_F(Faults, EachFileFlippedCutOrRemovedIsPassedOverWithAWarning) {
  save_steps({{.step = 1}, {.step = 2}});
  const std::vector<std::function<void(MemoryFiles&, const Path&)>> harms{
      [](MemoryFiles& disk, const Path& file) { disk.contents(file).front() ^= 4; },
      [](MemoryFiles& disk, const Path& file) { disk.contents(file).back() ^= 1; },
      [](MemoryFiles& disk, const Path& file) { disk.contents(file).pop_back(); },
      [](MemoryFiles& disk, const Path& file) { disk.contents(file).clear(); },
      [](MemoryFiles& disk, const Path& file) { disk.contents(file) += ' '; },
      [](MemoryFiles& disk, const Path& file) { disk.remove(file); }};
  ASSERT_EQ(files.names(recent / "model-2").size(), 7);
  for (const std::string& name : files.names(recent / "model-2")) {
    for (const auto& harm : harms) {
      SCOPED_TRACE(name);
      const auto disk = files.after_kill();
      harm(*disk, recent / "model-2" / name);
      warnings.clear();
      Manager manager(run, {}, {.warn = warn, .files = disk.get()});
      const Reader found = manager.open_latest(RestoreMode::strict).value();
      EXPECT_EQ(found.step(), 1);
      EXPECT_TRUE(is_of_one_step(found));
      EXPECT_THAT(warnings, ElementsAre(HasSubstr("model-2/" + name)));
      EXPECT_THAT(disk->names(recent), ElementsAre("checkpoint", "model-1", "model-2.damaged"));
    }
  }
}

TEST_F(Faults, EveryByteIsUnderAChecksum) {
  Training state(1);
  saved(state);
  for (const std::string& name : files.names("/saved")) {
    std::string& bytes = files.contents(Path("/saved") / name);
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      // A header's padding is long, and all alike.
      if (at % 509 != 0 && bytes.compare(at, 8, "        ") == 0) continue;
      bytes[at] ^= static_cast<char>(1 << at % 8);
      ASSERT_THROW(open("/saved").verify(), DamagedError) << name << " at " << at;
      bytes[at] ^= static_cast<char>(1 << at % 8);
    }
  }
  EXPECT_NO_THROW(open("/saved").verify());
}

TEST_F(Faults, AReaderFallsBackButMovesNothingAndANamedCheckpointNeverFallsBack) {
  save_steps({{.step = 1}, {.step = 2}});
  flip(recent / "model-2/model.safetensors");
  EXPECT_EQ(open(run).step(), 1);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("model-2")));
  EXPECT_EQ(steps_in(recent), (Steps{1, 2}));
  EXPECT_THROW(open(recent / "model-2").load("weight"), DamagedError);
}

TEST_F(Faults, AllDamagedIsAnErrorEachTimeAndNeverAFreshStart) {
  EXPECT_FALSE(manage().open_latest());
  save_steps({{.step = 1}, {.step = 2}});
  files.remove(recent / "model-1/manifest.json");
  for (const std::string& name : files.names(recent / "model-2"))
    files.contents(recent / "model-2" / name).clear();
  for (int start = 0; start < 2; ++start) {
    EXPECT_THAT(thrown<DamagedError>([&] { manage().open_latest(); }),
                HasSubstr("every checkpoint"));
  }
  EXPECT_THROW(open(run), DamagedError);
}

TEST_F(Faults, DamageInAHardLinkPassesBothOverAndCorrectsTheBestList) {
  save_steps({{.step = 1, .metric = 5}, {.step = 2, .metric = 6}, {.step = 3, .metric = 4}});
  flip(recent / "model-3/model.safetensors");
  Manager manager = manage();
  EXPECT_EQ(manager.open_latest().value().step(), 2);
  EXPECT_THAT(warnings,
              ElementsAre(HasSubstr("save_model/model-3"), HasSubstr("best_model/model-3")));
  EXPECT_EQ(steps_of(manager.best()), Steps{1});
  EXPECT_EQ(files.contents(best / "topk_checkpoint"), "model-1\t5\n");
  EXPECT_EQ(files.contents(best / "metric.log"), "Steps 1, Metric Score 5\n");
}

TEST_F(Faults, TheBestFolderIsFallenBackOn) {
  save_steps({{.step = 1, .metric = 5}, {.step = 2}}, {.latest = 1});
  flip(recent / "model-2/optimizer.safetensors");
  EXPECT_EQ(manage().open_latest().value().path(), best / "model-1");
}

TEST_F(Faults, ADamagedBestGivesWayToTheNextBest) {
  save_steps({{.step = 1, .metric = 3}, {.step = 2, .metric = 4}, {.step = 3, .metric = 5}});
  flip(best / "model-1/model.safetensors");
  EXPECT_EQ(open(run, true).step(), 3);
  EXPECT_EQ(manage().open_best().value().step(), 2);
}

TEST_F(Faults, ALostReplicaFileSpoilsACheckpointOnlyForStrict) {
  save_steps({{.step = 1}, {.step = 2}});
  flip(recent / "model-2/replica-1.safetensors");
  Manager manager = manage();
  Training state;
  const RestoreReport report = restore(manager.open_latest().value(), state, {.warn = warn});
  EXPECT_EQ(state.step, 2);
  EXPECT_THAT(state.carried0, Each(2));
  EXPECT_THAT(state.carried1, Each(-1));
  ASSERT_EQ(report.lost.size(), 1);
  EXPECT_EQ(report.lost[0].slice.file, "replica-1.safetensors");
  EXPECT_EQ(manager.open_latest(RestoreMode::strict).value().step(), 1);
}

TEST_F(Faults, AFailedWriteOrSyncIsReportedAtOnceAndTheNextSaveTriesAgain) {
  Manager manager = manage({.latest = 1});
  std::int64_t step = 1;
  save_step(manager, {.step = step});
  for (const char* operation :
       {"make_dir", "create", "append", "finish", "sync", "sync_dir", "rename"}) {
    SCOPED_TRACE(operation);
    warnings.clear();
    fail(operation, ENOSPC);
    EXPECT_THAT(thrown<IoError>([&] { save_step(manager, {.step = step + 1}); }),
                HasSubstr("No space left"));
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("could not save")));
    EXPECT_THAT(manager.poll().back().error, HasSubstr("No space left"));
    EXPECT_THROW(manager.wait(), IoError);
    EXPECT_EQ(steps_in(recent), Steps{step});

    files.before = nullptr;
    save_step(manager, {.step = step += 2});
    EXPECT_NO_THROW(manager.wait());
    EXPECT_THAT(files.names(recent), ElementsAre("checkpoint", "model-" + std::to_string(step)));
  }
}

TEST_F(Faults, ABestThatCouldNotBeLinkedIsNotRotatedAway) {
  Manager manager = manage({.latest = 1});
  fail("make_dir", ENOSPC, "best_model");
  EXPECT_THROW(save_step(manager, {.step = 1, .metric = 3}), IoError);
  files.before = nullptr;
  save_step(manager, {.step = 2});
  EXPECT_EQ(steps_in(best), Steps{1});
  EXPECT_EQ(steps_in(recent), Steps{2});
}

TEST_F(Faults, AFailedReadIsAnErrorAndSetsNothingAside) {
  save_steps({{.step = 1}, {.step = 2}});
  for (const auto& [operation, code] : {std::pair("read", EIO), std::pair("open", EACCES)}) {
    for (const char* file : {"manifest.json", "model.safetensors", "replica-0.safetensors"}) {
      fail(operation, code, std::string("model-2/") + file);
      // A replica's file is first read when it is restored.
      Training state;
      EXPECT_THROW(restore(manage().open_latest().value(), state), IoError) << file;
      EXPECT_THROW(restore(open(run), state), IoError) << file;
      EXPECT_TRUE(state.holds(-1));
    }
  }
  EXPECT_THAT(files.names(recent), ElementsAre("checkpoint", "model-1", "model-2"));
}

TEST_F(Faults, ARunWorksWithoutLocksHardLinksOrDirectIo) {
  int direct_tries = 0;
  files.before = [&](const std::string& operation, const Path&) {
    if (operation == "lock") throw IoError("cannot lock", ENOLCK);
    if (operation == "link") throw IoError("cannot link", EPERM);
    if (operation == "create_direct" && ++direct_tries > 0) throw IoError("cannot create", EINVAL);
  };
  Manager manager = manage();
  save_step(manager, {.step = 1, .metric = 2}, 100'000);
  EXPECT_GT(direct_tries, 0);
  EXPECT_TRUE(is_of_one_step(manager.open_latest().value()));
  EXPECT_TRUE(is_of_one_step(manager.open_best().value()));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("second writer")));
}

TEST_F(Faults, OneStaleHandleAtAnyOperationGoesUnnoticed) {
  int operations = 1;
  for (int failing = 0; failing < operations; ++failing) {
    MemoryFiles disk;
    operations = 0;
    disk.before = [&](const std::string& operation, const Path& path) {
      if (operations++ == failing) throw IoError(operation + " " + path.string(), ESTALE);
    };
    Manager manager(run, {.latest = 1}, {.warn = warn, .files = &disk});
    save_step(manager, {.step = 1, .metric = 2});
    save_step(manager, {.step = 2, .metric = 1});
    ASSERT_TRUE(is_of_one_step(manager.open_latest().value()));
    ASSERT_THAT(warnings, IsEmpty());
    ASSERT_THAT(disk.names(recent), ElementsAre("checkpoint", "model-2"));
  }
}

TEST_F(Faults, AFolderThatIsAwayForOneOpenIsNotTakenForDamage) {
  save_steps({{.step = 1}});
  int opens = 1;
  for (int turn = 0; turn < opens; ++turn) {
    opens = 0;
    files.before = [&](const std::string& operation, const Path&) {
      if (operation == "open" && opens++ == turn) throw IoError("cannot open", ENOENT);
    };
    ASSERT_TRUE(is_of_one_step(open(run))) << turn;
    ASSERT_THAT(warnings, IsEmpty());
  }
}

TEST_F(Faults, PruningBetweenAReadersOpensIsNotTakenForDamage) {
  // The reader's own operations give the writer its turn, once, at each point in its way.
  int operations = 1;
  for (int turn = 0; turn < operations; ++turn) {
    for (const std::int64_t next : {1, 2}) {
      MemoryFiles disk;
      Manager manager(run, {.latest = 1}, {.files = &disk});
      save_step(manager, {.step = 1});
      operations = 0;
      bool writing = false;
      disk.before = [&](const std::string&, const Path&) {
        if (writing || operations++ != turn) return;
        writing = true;
        save_step(manager, {.step = next, .side_files = {{"param.json", "{ }"}}});
        writing = false;
      };
      ASSERT_TRUE(is_of_one_step(Reader::open(run, {.warn = warn, .files = &disk}))) << turn;
      ASSERT_THAT(warnings, IsEmpty());
    }
  }
}

}  // namespace
}  // namespace cairnn::ckpt::test
