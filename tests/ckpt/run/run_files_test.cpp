#include "cairnn/ckpt/run_files.h"

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

TEST(RunFiles, AnAbsentRunHasNothing) {
  const TempDir temp;
  const Path run = temp.path() / "run";
  EXPECT_FALSE(has_own_checkpoints(run) || has_tensorflow_checkpoints(run));
  EXPECT_FALSE(is_checkpoint_folder(run) || is_checkpoint_of(run, run));
  EXPECT_FALSE(summarize_run(run).latest || summarize_run(run).best);
}

TEST(RunFiles, TheSummaryPassesOverDamageAndCopiesAndKnowsWhichWayIsBetter) {
  const TempDir temp;
  const Path& run = temp.path();
  Manager manager(run, {.best = 3, .better = Better::higher});
  for (const int step : {1, 2, 3}) save_step(manager, {.step = step, .metric = step == 2 ? 9 : 1});
  EXPECT_EQ(summarize_run(run).latest->path, run / "save_model/model-3");
  EXPECT_EQ(summarize_run(run).best->path, run / "best_model/model-2");
  EXPECT_TRUE(is_checkpoint_folder(run / "save_model") && !is_checkpoint_folder(run));
  EXPECT_TRUE(is_checkpoint_of(run, run / "best_model/model-2/model.safetensors"));

  std::filesystem::copy(run / "save_model/model-3", run / "save_model/model-03");
  write_file(run / "save_model/model-3/manifest.json", "{");
  EXPECT_EQ(summarize_run(run).latest->step, 2);
}

TEST(RunFiles, ACheckpointInTheMiddleOfItsReplacementCountsAsOurs) {
  const TempDir temp;
  std::filesystem::create_directories(temp.path() / "save_model/.model-1.tmp");
  write_file(temp.path() / "save_model/model-1.index", "");
  EXPECT_TRUE(has_tensorflow_checkpoints(temp.path()));
  EXPECT_FALSE(has_own_checkpoints(temp.path()));
  std::filesystem::create_directory(temp.path() / "save_model/.model-1.replaced");
  EXPECT_TRUE(has_own_checkpoints(temp.path()));
}

TEST(RunFiles, TensorsThatReplaceAFileAreReadBack) {
  const TempDir temp;
  const Path path = temp.path() / "model.safetensors";
  Floats values{1, 2, 3};
  write_file(path, "old");
  replace_file(system_files(), path, safetensors_bytes({{"w", view_of(values)}}, {{"k", "v"}}));
  EXPECT_THAT(load_variable(path, "w").to_doubles(), ElementsAre(1, 2, 3));
  EXPECT_EQ(Reader::open(path).scalars().at("k"), Scalar("v"));
  remove_file(system_files(), path);
  EXPECT_EQ(read_small_file(system_files(), path), std::nullopt);
}

}  // namespace
}  // namespace cairnn::ckpt::test
