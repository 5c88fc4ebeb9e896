#include "cairnn/ckpt/reader.h"
#include "cairnn/ckpt/watch.h"
#include "ckpt/foreign/helpers.h"

namespace cairnn::testing {
namespace {

using ckpt::Reader;
using ::testing::ElementsAre;

class ForeignFolder : public ::testing::Test {
 protected:
  void copy_in(const std::string& fixture_name) const {
    std::filesystem::copy(foreign_fixture(fixture_name), dir_.path(),
                          std::filesystem::copy_options::recursive);
  }

  void add_torch_file(const std::string& name, std::size_t cut = 0) const {
    const std::string whole = read_file(foreign_fixture("pytorch/module.pt"));
    write_file(dir_ / name, whole.substr(0, whole.size() - cut));
  }

  std::vector<std::string> listed() const {
    std::vector<std::string> names;
    for (const auto& info : ckpt::list_checkpoints(dir_.path())) {
      names.push_back(info.path.filename());
    }
    return names;
  }

  TempDir dir_;
};

TEST_F(ForeignFolder, ListsAShardedCheckpointOnce) {
  copy_in("tensorflow/sharded");
  EXPECT_THAT(listed(), ElementsAre("model.ckpt-7"));
}

TEST_F(ForeignFolder, LooksBesideTheStateFileForAStalePath) {
  copy_in("tensorflow/objects");
  for (const char* stale : {"/home/gone/run/ckpt-1", R"(C:\\Users\\gone\\ckpt-1)"}) {
    write_file(dir_ / "checkpoint", std::string("model_checkpoint_path: \"") + stale + "\"\n");
    EXPECT_EQ(Reader::open(dir_.path()).path(), dir_ / "ckpt-1");
  }
}

TEST_F(ForeignFolder, TakesTheHighestStepWhenTheStateFileIsAbsentOrWrong) {
  copy_in("tensorflow/objects");
  write_file(dir_ / "checkpoint", "model_checkpoint_path: \"ckpt-9\"\n");
  EXPECT_EQ(Reader::open(dir_.path()).step(), 2);
  std::filesystem::remove(dir_ / "checkpoint");
  EXPECT_EQ(Reader::open(dir_.path()).step(), 2);
}

TEST_F(ForeignFolder, OrdersByStepAndBelievesAStateFileOfOneName) {
  for (const char* name : {"model.ckpt-1-90.pt", "model.ckpt-2-100.pt", "model.ckpt-10-1000.pt"}) {
    add_torch_file(name);
  }
  write_file(dir_ / "notes.txt", "not a checkpoint");
  add_torch_file("model.ckpt-11-1100.pt.tmp");
  EXPECT_THAT(listed(),
              ElementsAre("model.ckpt-1-90.pt", "model.ckpt-2-100.pt", "model.ckpt-10-1000.pt"));
  write_file(dir_ / "checkpoint", "model.ckpt-2-100.pt\n");
  EXPECT_EQ(Reader::open(dir_.path()).step(), 100);
}

TEST_F(ForeignFolder, OrdersNumberedNamesAsPeopleDo) {
  for (const char* name : {"epoch_10.pth", "epoch_9.pth"}) add_torch_file(name);
  EXPECT_THAT(listed(), ElementsAre("epoch_9.pth", "epoch_10.pth"));
}

TEST_F(ForeignFolder, PassesOverACutFileWithAWarning) {
  add_torch_file("model-1.pt");
  add_torch_file("model-2.pt", 500);
  std::string warning;
  EXPECT_EQ(Reader::open(dir_.path(), {.warn = [&](const auto& text) { warning = text; }}).step(),
            1);
  EXPECT_THAT(warning, ::testing::HasSubstr("model-2.pt"));
}

TEST_F(ForeignFolder, AWatcherWaitsUntilAFileIsWhole) {
  const std::chrono::seconds no_time(0);
  add_torch_file("model-2.pt", 500);
  EXPECT_EQ(ckpt::wait_for_new_checkpoint(dir_.path(), {}, no_time), std::nullopt);
  add_torch_file("model-2.pt");
  EXPECT_EQ(ckpt::wait_for_new_checkpoint(dir_.path(), {}, no_time), dir_ / "model-2.pt");
}

TEST_F(ForeignFolder, AnOpenBundleStaysReadableWhenItIsPruned) {
  copy_in("tensorflow/sharded");
  const Reader reader = Reader::open(dir_ / "model.ckpt-7");
  for (const auto& entry : std::filesystem::directory_iterator(dir_.path())) remove(entry.path());
  EXPECT_EQ(reader.load("rows").bytes.size(), 800U);
}

TEST_F(ForeignFolder, NamesAMissingShard) {
  copy_in("pytorch/shards");
  copy_in("tensorflow/sharded");
  for (const auto& [checkpoint, shard] :
       {std::pair{"model.safetensors.index.json", "model-00002-of-00002.safetensors"},
        {"model.ckpt-7", "model.ckpt-7.data-00001-of-00002"}}) {
    std::filesystem::remove(dir_ / shard);
    EXPECT_THAT([path = dir_ / checkpoint] { Reader::open(path); },
                fails_saying<ckpt::DamagedError>(shard));
  }
}

TEST_F(ForeignFolder, AShardIndexCannotReachOutsideItsFolder) {
  write_file(dir_ / "a/model.safetensors.index.json", R"({"weight_map": {"a": "../x"}})");
  EXPECT_THAT([&] { Reader::open(dir_ / "a"); }, fails_saying<ckpt::DamagedError>("outside"));
}

TEST_F(ForeignFolder, ExplainsAGitLfsPointerWhereverItStands) {
  copy_in("tensorflow/types");
  for (const char* name : {"weights.pt", "weights.safetensors", "model.data-00000-of-00001"}) {
    write_file(dir_ / name, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    EXPECT_THAT([&] { Reader::open(dir_ / name); }, fails_saying<ckpt::InputError>("git lfs pull"));
  }
}

}  // namespace
}  // namespace cairnn::testing
