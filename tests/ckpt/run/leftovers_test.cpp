// Folders that are no longer whole checkpoints, or hold more than one.

#include "ckpt/samples.h"
#include "read/catalog.h"

namespace cairnn::ckpt::test {
namespace {

class Leftovers : public InMemory {
 protected:
  void put(const Path& file, const std::string& text) {
    files.create(file, false);
    files.contents(file) = text;
  }

  /// As Jupyter does beside a file that it opens.
  void add_subfolder(const Path& checkpoint) {
    files.make_dir(checkpoint / ".ipynb_checkpoints");
    put(checkpoint / ".ipynb_checkpoints/notes", "mine");
  }
};

TEST_F(Leftovers, ASubfolderInAReplacedCheckpointStopsNoSaveAndNoRestart) {
  {
    Manager manager = manage({.latest = 1});
    save_step(manager, {.step = 1});
    for (int again = 0; again < 2; ++again) {
      add_subfolder(recent / "model-1");
      save_step(manager, {.step = 1});
    }
    add_subfolder(recent / "model-1");
    save_step(manager, {.step = 2});
    save_step(manager, {.step = 3});
  }
  EXPECT_EQ(manage().open_latest()->step(), 3);
  EXPECT_EQ(steps_in(recent), Steps{3});
  EXPECT_THAT(files.names(recent), ElementsAre("checkpoint", "model-1.kept", "model-1.kept-2",
                                               "model-1.kept-3", "model-3"));
  EXPECT_EQ(warnings.size(), 3);
}

TEST_F(Leftovers, ASubfolderOutlivesItsCheckpointWithOneWarning) {
  const std::vector<std::function<void(Manager&)>> deletions = {
      [](Manager& manager) { save_step(manager, {.step = 2}); },
      [](Manager& manager) { manager.discard_all(); },
      [&](Manager&) { files.rename(recent / "model-1", recent / ".model-1.trash"); }};
  for (const auto& deletion : deletions) {
    warnings.clear();
    {
      Manager manager = manage({.latest = 1});
      save_step(manager, {.step = 1});
      add_subfolder(recent / "model-1");
      deletion(manager);
    }
    for (const int step : {3, 4}) {
      Manager manager = manage({.latest = 1});
      save_step(manager, {.step = step});
    }
    EXPECT_THAT(warnings,
                ElementsAre(AllOf(HasSubstr(".ipynb_checkpoints"), HasSubstr("model-1.kept"))));
    EXPECT_THAT(files.names(recent), ElementsAre("checkpoint", "model-1.kept", "model-4"));
    EXPECT_THAT(files.names(recent / "model-1.kept"), ElementsAre(".ipynb_checkpoints"));
    EXPECT_EQ(files.contents(recent / "model-1.kept/.ipynb_checkpoints/notes"), "mine");
    files.rename(recent, run / ("case" + std::to_string(&deletion - deletions.data())));
  }
}

TEST_F(Leftovers, AWriteProtectedCheckpointIsKeptInSightWithOneWarning) {
  files.before = [](const std::string& operation, const Path& path) {
    if (operation == "remove" && path.parent_path().filename() == ".model-1.trash") {
      throw IoError("cannot remove " + path.string(), EACCES);
    }
  };
  for (const int step : {1, 2, 3}) {
    Manager manager = manage({.latest = 1});
    save_step(manager, {.step = step});
  }
  EXPECT_THAT(files.names(recent), ElementsAre("checkpoint", "model-1.kept", "model-3"));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("write-protected")));
  EXPECT_EQ(list_checkpoints(recent, Listing::distinct, files).size(), 1);
}

TEST_F(Leftovers, ABestThatIsTakenAwayGivesWayToTheNextWithAWarning) {
  Manager manager = manage({.latest = 2});
  for (const int step : {1, 2, 3}) save_step(manager, {.step = step, .metric = step});
  files.rename(best / "model-1", best / "mine");
  save_step(manager, {.step = 4, .metric = 4});
  EXPECT_EQ(manager.best().at(0).step, 2);
  files.rename(best / "model-2", best / "mine too");
  EXPECT_EQ(manager.open_best()->step(), 3);
  EXPECT_THAT(warnings,
              ElementsAre(HasSubstr("model-1 was removed"), HasSubstr("model-2 was removed")));
}

TEST_F(Leftovers, AFolderOfTheUsersCostsAScanNoSecondListing) {
  Manager manager = manage();
  save_step(manager, {.step = 1});
  for (const char* name : {"plots", "model-0"}) {
    files.make_dir(recent / name);
    put(recent / name / "notes", "mine");
  }
  int listings = 0;
  files.before = [&](const std::string& operation, const Path& path) {
    if (operation == "list" && path == recent) ++listings;
  };
  EXPECT_EQ(scan_folder(files, recent, Names::any).size(), 1);
  EXPECT_EQ(listings, 1);
  files.before = {};
}

TEST_F(Leftovers, AReplacedCheckpointThatIsBusyIsClearedOnceItIsFree) {
  {
    Manager manager = manage();
    save_step(manager, {.step = 1});
    files.before = [](const std::string& operation, const Path& path) {
      if (operation == "remove" && path.filename() == "model.safetensors") {
        throw IoError("cannot remove " + path.string(), EBUSY);
      }
    };
    for (const std::int64_t step : {1, 1, 2}) save_step(manager, {.step = step});
  }
  files.before = {};
  EXPECT_EQ(manage().open_latest()->step(), 2);
  EXPECT_THAT(files.names(recent), ElementsAre("checkpoint", "model-1", "model-2"));
}

TEST_F(Leftovers, AHalfCopiedCheckpointIsDamageAndNotAFreshStart) {
  {
    Manager manager = manage();
    save_step(manager, {.step = 1});
  }
  files.remove(recent / "model-1/manifest.json");
  files.remove(recent / "model-1/model.safetensors");
  EXPECT_THROW(manage().open_latest(), DamagedError);
  EXPECT_THROW(open(run), DamagedError);
}

TEST_F(Leftovers, AFolderThatHoldsACopyOfTheWeightsIsNotReplaced) {
  Training state(1);
  saved(state);
  files.make_dir("/project");
  put("/project/model.safetensors", files.contents("/saved/model.safetensors"));
  put("/project/thesis.tex", "mine");
  Writer writer({.warn = warn, .files = &files});
  EXPECT_THROW(writer.save(Plan(state), "/project").wait(), InputError);
  EXPECT_THAT(files.names("/project"), ElementsAre("model.safetensors", "thesis.tex"));
}

}  // namespace
}  // namespace cairnn::ckpt::test
