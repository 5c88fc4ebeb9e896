#include <cerrno>
#include <cmath>
#include <random>

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

using Managing = InMemory;

TEST_F(Managing, KeepsTheLatestAndWritesTensorFlowsStateFile) {
  Manager manager = manage({.latest = 2});
  for (const int step : {9, 10, 40}) save_step(manager, {.step = step});
  EXPECT_EQ(steps_in(run), (Steps{10, 40}));
  EXPECT_EQ(files.contents(recent / "checkpoint"),
            "model_checkpoint_path: \"model-40\"\n"
            "all_model_checkpoint_paths: \"model-10\"\n"
            "all_model_checkpoint_paths: \"model-40\"\n");
}

TEST_F(Managing, BestTwoOfTwoSixFourAreSixAndFour) {
  Manager manager = manage({.best = 2, .better = Better::higher});
  save_step(manager, {.step = 1, .metric = 2});
  save_step(manager, {.step = 2, .metric = 6});
  save_step(manager, {.step = 3, .metric = 4.5});
  EXPECT_EQ(files.contents(best / "topk_checkpoint"), "model-2\t6\nmodel-3\t4.5\n");
  EXPECT_THAT(files.contents(best / "checkpoint"),
              ::testing::StartsWith("model_checkpoint_path: \"model-2\"\n"));
  EXPECT_EQ(files.contents(best / "metric.log"),
            "Steps 1, Metric Score 2\nSteps 2, Metric Score 6\n");
  EXPECT_EQ(open(run, true).step(), 2);
  EXPECT_EQ(open(best).step(), 2);
  EXPECT_EQ(open(run).step(), 3);
}

TEST_F(Managing, NanIsNeverBest) {
  Manager manager = manage();
  save_step(manager, {.step = 1, .metric = NAN});
  EXPECT_THAT(manager.best(), IsEmpty());
  save_step(manager, {.step = 2, .metric = 3});
  save_step(manager, {.step = 3, .metric = 2});
  EXPECT_EQ(manager.best().at(0).metric, 2);
}

TEST_F(Managing, TheBestSurvivesSavingEveryThreeValidatingEveryTwoAndRestarts) {
  for (std::int64_t step = 1; step <= 12; ++step) {
    Manager manager = manage({.latest = 1});
    if (step % 3 == 0) save_step(manager, {.step = step});
    if (step % 2 == 0) save_step(manager, {.step = step, .metric = std::abs(step - 6)});
  }
  EXPECT_EQ(steps_in(recent), Steps{12});
  EXPECT_EQ(steps_in(best), Steps{6});
}

TEST_F(Managing, RandomScoresWithRestartsMatchASimpleModel) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](int count) { return static_cast<int>(random() % count); };
    const Retention retention{pick(4), 1 + pick(3), pick(2) ? Better::lower : Better::higher};
    MemoryFiles disk;
    std::optional<Manager> manager;
    std::vector<std::pair<double, std::int64_t>> scores;
    Steps all;
    Steps forever;
    for (std::int64_t step = 0; step < 12; ++step) {
      if (!manager || pick(4) == 0) manager.emplace(run, retention, WriterOptions{.files = &disk});
      SaveOptions options{.step = step, .keep_forever = pick(6) == 0};
      if (pick(4) > 0) options.metric = pick(7) == 0 ? NAN : static_cast<double>(pick(6));
      save_step(*manager, options);

      all.push_back(step);
      if (options.keep_forever) forever.push_back(step);
      if (options.metric >= 0)
        scores.emplace_back(*options.metric * (retention.better == Better::lower ? 1 : -1), step);
      std::sort(scores.begin(), scores.end());
      Steps top;
      for (int i = 0; i < std::min<int>(retention.best, scores.size()); ++i)
        top.push_back(scores[i].second);
      Steps kept = all;
      std::erase_if(kept, [&](std::int64_t old) {
        return retention.latest > 0 && old <= step - retention.latest &&
               std::count(forever.begin(), forever.end(), old) == 0;
      });
      ASSERT_EQ(steps_of(manager->best()), top) << "seed " << seed;
      std::sort(top.begin(), top.end());
      ASSERT_EQ(steps_of(list_checkpoints(best, Listing::distinct, disk)), top) << "seed " << seed;
      ASSERT_EQ(steps_of(list_checkpoints(recent, Listing::distinct, disk)), kept)
          << "seed " << seed;
    }
  }
}

TEST_F(Managing, OnlyABetterScoreThanTheGivenOneEntersTheListEvenAfterARestart) {
  {
    Manager manager = manage({.score_to_beat = 3});
    save_step(manager, {.step = 1, .metric = 3});
  }
  EXPECT_THAT(manage().best(), IsEmpty());
  Manager manager = manage({.score_to_beat = 3});
  save_step(manager, {.step = 2, .metric = 2.5});
  EXPECT_EQ(steps_of(manager.best()), Steps{2});
}

TEST_F(Managing, ASecondSaveOfAStepReplacesTheFirstAndKeepsItsScore) {
  Manager manager = manage({.latest = 1});
  save_step(manager,
            {.step = 1, .metric = 3, .side_files = {{"record.json", "old"}}, .keep_forever = true});
  save_step(manager, {.step = 1, .side_files = {{"record.json", "new"}}});
  save_step(manager, {.step = 2});
  EXPECT_EQ(open(recent / "model-1").side_file("record.json"), "new");
  EXPECT_EQ(open(recent / "model-1").metric(), 3);
  EXPECT_EQ(steps_in(best), Steps{1});
}

TEST_F(Managing, TheBestThatIsSavedAgainWithAWorseScoreGivesUpItsPlace) {
  Manager manager = manage({.latest = 2});
  save_step(manager, {.step = 1, .metric = 2});
  save_step(manager, {.step = 2, .metric = 1});
  save_step(manager, {.step = 2, .metric = 9});
  EXPECT_EQ(steps_in(best), Steps{1});
}

TEST_F(Managing, ASaveThatMustBeTheLatestReplacesNoEarlierStep) {
  Manager manager = manage();
  for (const int step : {1, 2, 2}) {
    save_step(manager, {.step = step, .metric = step, .must_be_latest = true});
  }
  EXPECT_THROW(save_step(manager, {.step = 1, .metric = 9, .must_be_latest = true}), InputError);
  EXPECT_EQ(open(best / "model-1").metric(), 1);
  manager.rewind(1);
  save_step(manager, {.step = 1, .must_be_latest = true});
}

TEST_F(Managing, ProvisionalSavesRotateNothingUntilConfirmed) {
  for (const int step : {1, 2, 3}) {
    Manager manager = manage({.latest = 1});
    save_step(manager, {.step = step, .provisional = step > 1});
  }
  EXPECT_EQ(steps_in(recent), (Steps{1, 2, 3}));
  Manager manager = manage({.latest = 1});
  manager.confirm(2);
  manager.wait();
  EXPECT_EQ(steps_in(recent), (Steps{2, 3}));
}

TEST_F(Managing, AnAdoptedBestStaysUntilBeatenAndIsNeverResumedFrom) {
  Training outside(540);
  Writer({.files = &files}).save(Plan(outside), "/outside", {.step = 540}).wait();
  Manager manager = manage();
  manager.adopt_best(open("/outside"), 4);
  EXPECT_FALSE(manager.open_latest());
  save_step(manager, {.step = 1, .metric = 4});
  EXPECT_EQ(manager.open_latest().value().step(), 1);
  EXPECT_EQ(open(run).step(), 1);
  EXPECT_EQ(manager.open_best().value().metric(), 4);
  EXPECT_TRUE(is_of_one_step(open(best / "model-540")));

  save_step(manager, {.step = 2, .metric = 3});
  save_step(manager, {.step = 540, .metric = 4, .adopted = true});
  EXPECT_EQ(steps_in(best), Steps{2});
  EXPECT_FALSE(open("/outside").metric());
}

TEST_F(Managing, RewindingSetsLaterCheckpointsAsideAndTakesTheBestBack) {
  Manager manager = manage();
  for (const int step : {1, 2, 3}) save_step(manager, {.step = step, .metric = 9 - step});
  manager.rewind(2);
  EXPECT_EQ(steps_in(run), (Steps{1, 2}));
  EXPECT_EQ(steps_of(manager.best()), Steps{2});
  EXPECT_EQ(files.contents(best / "metric.log"),
            "Steps 1, Metric Score 8\nSteps 2, Metric Score 7\n");
  EXPECT_TRUE(is_of_one_step(open(recent / "model-3.abandoned")));
}

TEST_F(Managing, ASaveThatWouldBePrunedAtOnceFailsAndNamesRewind) {
  const auto refusal = [](Manager& manager, const SaveOptions& options) {
    return thrown<InputError>([&] { save_step(manager, options); });
  };
  {
    Manager manager = manage({.latest = 2});
    for (const int step : {100, 200}) save_step(manager, {.step = step, .metric = 3});
    EXPECT_THAT(refusal(manager, {.step = 5}), HasSubstr("rewind(5)"));
    EXPECT_THAT(refusal(manager, {.step = 5, .metric = 4}), HasSubstr("rewind(5)"));
  }
  Manager restarted = manage({.latest = 2});
  EXPECT_THAT(refusal(restarted, {.step = 5, .provisional = true}), HasSubstr("rewind(5)"));
  EXPECT_THAT(files.names(recent), ElementsAre("checkpoint", "model-100", "model-200"));
  restarted.rewind(5);
  save_step(restarted, {.step = 5});
  EXPECT_EQ(restarted.latest().value().step, 5);
}

TEST_F(Managing, AnEarlierStepThatIsKeptIsSavedWhereItsResultSays) {
  Manager manager = manage({.latest = 2});
  const auto expect_kept = [&](const SaveOptions& options, const Path& folder) {
    const SaveResult result = save_step(manager, options);
    EXPECT_EQ(result.path.parent_path(), folder);
    EXPECT_EQ(open(result.path).step(), options.step);
  };
  for (const int step : {100, 200, 100, 150}) expect_kept({.step = step}, recent);
  expect_kept({.step = 5, .keep_forever = true}, recent);
  expect_kept({.step = 5}, recent);
  expect_kept({.step = 6, .metric = 1}, best);
  expect_kept({.step = 300, .provisional = true}, recent);
  expect_kept({.step = 150, .metric = 2}, recent);
  manager.set_retention({.latest = 0});
  expect_kept({.step = 7}, recent);
}

TEST_F(Managing, AWarningThatThrowsOnTheWritersThreadStopsNothing) {
  const Warn throwing = [](const std::string&) { throw 1; };
  const auto fail = [&](const std::string& failing) {
    files.before = [=](const std::string& operation, const Path&) {
      if (operation == failing) throw IoError("cannot " + operation, EIO);
    };
  };
  Training state(1);
  ::testing::internal::CaptureStderr();
  {
    Manager manager(run, {.latest = 1}, {.warn = throwing, .files = &files});
    Writer writer({.warn = throwing, .files = &files});
    save_step(manager, {.step = 1});
    save_step(manager, {.step = 2, .provisional = true});
    fail("remove");
    manager.confirm(2);
    manager.wait();
    EXPECT_NO_THROW(save_step(manager, {.step = 3}));
    fail("append");
    EXPECT_THROW(save_step(manager, {.step = 4}), IoError);
    // These fail while their writers are being destroyed.
    manager.save(Plan(state), {.step = 5});
    writer.save(Plan(state), "/alone");
  }
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("could not prune"), HasSubstr("model-5"), HasSubstr("/alone")));
  EXPECT_EQ(steps_in(run), Steps{3});
}

TEST_F(Managing, AFileSystemThatThrowsAnythingWhilePruningOnlyGivesAWarning) {
  Manager manager = manage({.latest = 1});
  save_step(manager, {.step = 1});
  save_step(manager, {.step = 2, .provisional = true});
  files.before = [](const std::string&, const Path&) { throw 1; };
  manager.confirm(2);
  manager.wait();
  files.before = {};
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("unknown type")));
  save_step(manager, {.step = 3});
  EXPECT_EQ(steps_in(run), Steps{3});
}

TEST_F(Managing, LostIndexesAreRebuiltFromTheCheckpoints) {
  {
    Manager manager = manage();
    save_step(manager, {.step = 1, .metric = 2});
  }
  for (const Path& index : {recent / "checkpoint", best / "checkpoint", best / "topk_checkpoint",
                            best / "metric.log"}) {
    const std::string text = files.contents(index);
    files.remove(index);
    manage();
    EXPECT_EQ(files.contents(index), text);
  }
}

TEST_F(Managing, ABestCheckpointCostsNoSecondWrite) {
  Manager manager = manage();
  save_step(manager, {.step = 1, .metric = 2});
  for (const std::string& name : files.names(recent / "model-1")) {
    EXPECT_EQ(&files.contents(recent / "model-1" / name), &files.contents(best / "model-1" / name));
  }
}

TEST(ManagingOnDisk, ASecondWriterIsRefusedUntilTheFirstEnds) {
  const TempDir dir;
  {
    const Manager first(dir.path());
    EXPECT_THAT(thrown<LockedError>([&] { Manager{dir.path()}; }), HasSubstr("another process"));
  }
  EXPECT_NO_THROW(Manager{dir.path()});
}

TEST(ManagingOnDisk, ACopyResumesAndPruningItLeavesTheOriginalAlone) {
  const TempDir dir;
  {
    Manager manager(dir / "first");
    save_step(manager, {.step = 1});
    save_step(manager, {.step = 2, .metric = 1}, 100'000);
  }
  const Path copy = dir / "caf\u00e9: run 2";
  std::filesystem::copy(dir / "first", copy, std::filesystem::copy_options::recursive);
  std::filesystem::remove_all(copy / "save_model/model-1");
  std::filesystem::create_directory_symlink(dir / "first/save_model/model-1",
                                            copy / "save_model/model-1");
  Manager manager(copy, {.latest = 1});
  EXPECT_TRUE(is_of_one_step(manager.open_latest().value()));
  save_step(manager, {.step = 3, .metric = 0});
  EXPECT_EQ(steps_of(list_checkpoints(copy)), Steps{3});
  for (const auto& info : list_checkpoints(dir / "first"))
    EXPECT_TRUE(is_of_one_step(Reader::open(info.path)));
  EXPECT_EQ(steps_of(list_checkpoints(dir / "first")), (Steps{1, 2}));
}

TEST(ManagingOnDisk, OtherPeoplesFilesOutliveSavingPruningAndDiscarding) {
  const TempDir dir;
  const std::map<std::string, std::string> theirs{
      {"notes.txt", "mine"},
      {"save_model/checkpoint",
       "model_checkpoint_path: \"model-2\"\nall_model_checkpoint_paths: \"model-2\"\n"},
      {"save_model/model-2.index", "index"},
      {"save_model/model-2.data-00000-of-00001", "data"},
      {"save_model/model-0/thesis.tex", "mine too"},
      {"best_model/checkpoint", "model.ckpt-3-100.pt"}};
  for (const auto& [name, text] : theirs) write_file(dir / name, text);
  Manager manager(dir.path(), {.latest = 1}, {.warn = [](const std::string&) {}});
  EXPECT_FALSE(manager.open_latest());
  EXPECT_THAT(thrown<InputError>([&] { save_step(manager, {.step = 0}); }),
              HasSubstr("is not a checkpoint"));
  save_step(manager, {.step = 1});
  std::filesystem::copy(dir / "save_model/model-1", dir / "save_model/my-copy");
  for (const int step : {2, 3}) save_step(manager, {.step = step, .metric = -step});
  EXPECT_EQ(read_file(dir / "save_model/checkpoint.orig"), theirs.at("save_model/checkpoint"));

  manager.discard_all();
  EXPECT_FALSE(manager.open_latest());
  for (const auto& [name, text] : theirs) EXPECT_EQ(read_file(dir / name), text);
  EXPECT_TRUE(is_of_one_step(Reader::open(dir / "save_model/my-copy")));
  EXPECT_THAT(system_files().list(dir / "best_model"), ElementsAre("checkpoint"));
}

TEST(ManagingOnDisk, AnOpenCheckpointStaysReadableWhileItIsPruned) {
  const TempDir dir;
  Manager manager(dir.path(), {.latest = 1});
  save_step(manager, {.step = 1});
  const Reader slow = Reader::open(dir / "save_model/model-1");
  save_step(manager, {.step = 2});
  ASSERT_FALSE(std::filesystem::exists(slow.path()));
  EXPECT_TRUE(is_of_one_step(slow));
  EXPECT_EQ(slow.side_file("param.json"), "{}");
}

TEST_F(Managing, FileOperationsGrowLinearlyWithTheCheckpoints) {
  const auto operations_for = [](std::int64_t checkpoints) {
    MemoryFiles disk;
    std::int64_t operations = 0;
    disk.before = [&](const std::string&, const Path&) { ++operations; };
    Weighted model({{"w", {1}}});
    {
      Manager manager("/run", {.latest = 0}, {.files = &disk});
      for (std::int64_t step = 0; step < checkpoints; ++step)
        manager.save(Plan(model), {.step = step, .metric = 1});
    }
    EXPECT_EQ(Manager("/run", {}, {.files = &disk}).open_latest().value().step(), checkpoints - 1);
    EXPECT_EQ(list_checkpoints("/run", Listing::distinct, disk).size(), checkpoints);
    return operations;
  };
  EXPECT_LE(operations_for(300), 10 * operations_for(30));
}

TEST_F(Managing, KeepingAllASaveWritesNoMoreLateThanEarlyAndTheIndexesEndComplete) {
  constexpr int kBlock = 150;
  std::vector<std::size_t> index_bytes(5);
  const int saves = kBlock * static_cast<int>(index_bytes.size());
  {
    Manager manager = manage({.latest = 0});
    Weighted model({{"w", {1}}});
    int step = 0;
    files.before = [&](const std::string& operation, const Path& path) {
      // An index is written under a hidden name beside the checkpoints.
      if (operation == "finish" && path.filename().native().starts_with('.')) {
        index_bytes.at(step / kBlock) += files.contents(path).size();
      }
    };
    for (; step < saves; ++step) manager.save(Plan(model), {.step = step, .metric = -step}).wait();
    files.before = {};
    EXPECT_THAT(files.contents(recent / "checkpoint"),
                ::testing::StartsWith("model_checkpoint_path: \"model-749\""));
  }
  // Indexes that are written whole at each save make this 3.
  EXPECT_LT(index_bytes[4], 1.2 * index_bytes[1]);
  EXPECT_EQ(std::ranges::count(files.contents(recent / "checkpoint"), '\n'), 1 + saves);
  EXPECT_EQ(std::ranges::count(files.contents(best / "metric.log"), '\n'), saves);
}

}  // namespace
}  // namespace cairnn::ckpt::test
