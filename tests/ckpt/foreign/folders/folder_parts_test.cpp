// The files of one checkpoint are read together, and are never alternatives to each other.

#include <fmt/core.h>

#include <filesystem>
#include <string>

#include "ckpt/foreign/scratch_folder.h"

namespace cairnn::testing {
namespace {

using ckpt::DamagedError;
using ckpt::Reader;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class FolderParts : public ScratchFolder {};

TEST_F(FolderParts, EachLibrarysSaveHasTheTensorsOfItsLiveObjects) {
  const auto expected = nlohmann::json::parse(read_file(foreign_fixture("folders/expected.json")));
  EXPECT_EQ(expected.size(), 4U);
  for (const auto& [name, tensors] : expected.items()) {
    const Reader reader = Reader::open(foreign_fixture("folders/" + name));
    EXPECT_THAT(unread_of(reader), IsEmpty()) << name;
    for (const auto& [key, entry] : tensors.items()) {
      const ckpt::HostTensor tensor = reader.load(key);
      std::string hex;
      for (const std::byte byte : tensor.bytes)
        hex += fmt::format("{:02x}", static_cast<int>(byte));
      EXPECT_EQ(nlohmann::json({ckpt::dtype_name(tensor.dtype), tensor.shape, hex}), entry)
          << name << ": " << key;
    }
  }
}

TEST_F(FolderParts, CuttingAnyFileOfASaveIsDamageThatNamesIt) {
  int cuts = 0;
  for (const char* save : {"accelerate", "distributed", "shards", "trainer_run/checkpoint-5"}) {
    const std::string original = std::string("folders/") + save;
    for (const auto& entry : std::filesystem::directory_iterator(foreign_fixture(original))) {
      const std::string file = entry.path().filename();
      for (const std::uintmax_t size : {entry.file_size() / 2, std::uintmax_t{0}}) {
        const std::string copy = fmt::format("save{}", ++cuts);
        std::filesystem::resize_file(copy_of(original, copy) / file, size);
        EXPECT_THAT([&] { open(copy); }, fails_saying<DamagedError>(file)) << save << ' ' << size;
      }
    }
  }
  EXPECT_EQ(cuts, 2 * 17);
}

TEST_F(FolderParts, AFileThatNoReaderKnowsIsListedInEveryKindOfFolder) {
  int copies = 0;
  for (const char* save : {"folders/accelerate", "folders/distributed", "folders/shards",
                           "folders/trainer_run/checkpoint-5", "tensorflow/saved_model"}) {
    const std::string copy = fmt::format("save{}", ++copies);
    copy_of(save, copy);
    write_file(dir_ / copy / "extra.dat", std::string("\0\1\2", 3));
    write_file(dir_ / copy / "deep/er/more.dat", std::string("\0\1\2", 3));
    write_file(dir_ / copy / "notes.txt", "hello");
    const Reader reader = open(copy);
    EXPECT_THAT(unread_of(reader), ElementsAre("deep", "extra.dat")) << save;
    EXPECT_EQ(reader.side_file("notes.txt"), "hello") << save;
  }
}

TEST_F(FolderParts, ShardsJoinWithoutAnIndexAndAreListedOnce) {
  const Reader indexed = Reader::open(foreign_fixture("folders/shards"));
  std::filesystem::remove(copy_of("folders/shards", "s") / "model.safetensors.index.json");
  const auto listed = ckpt::list_checkpoints(dir_ / "s");
  ASSERT_EQ(listed.size(), 1U);
  for (const Reader& reader : {open("s"), Reader::open(listed[0].path)}) {
    ASSERT_THAT(keys_of(reader), ElementsAre("0.weight", "1.weight", "2.weight"));
    for (const std::string& key : keys_of(reader))
      EXPECT_EQ(reader.load(key).bytes, indexed.load(key).bytes);
  }
}

TEST_F(FolderParts, AnyMissingShardIsNamedWithOrWithoutAnIndex) {
  for (const int number : {1, 2, 3}) {
    const std::string shard = fmt::format("model-0000{}-of-00003.safetensors", number);
    const std::string copy = fmt::format("s{}", number);
    std::filesystem::remove(copy_of("folders/shards", copy) / shard);
    EXPECT_THAT([&] { open(copy); }, fails_saying<DamagedError>(shard));
    std::filesystem::remove(dir_ / copy / "model.safetensors.index.json");
    EXPECT_THAT([&] { open(copy); }, fails_saying<DamagedError>(shard));
  }
}

TEST_F(FolderParts, ShardsMayHaveAnyNameAndCountFromZero) {
  write_floats("s/net_0_of_2.safetensors", {{"a", 1}});
  write_floats("s/net_1_of_2.safetensors", {{"b", 2}});
  EXPECT_THAT(keys_of(open("s")), ElementsAre("a", "b"));
}

TEST_F(FolderParts, AHugeCountOfShardsIsRefusedAtTheFirstGap) {
  write_floats("s/m-1-of-9000000000000000000.safetensors", {{"a", 1}});
  EXPECT_THAT([&] { open("s"); }, fails_saying<DamagedError>("m-2-of-9000000000000000000"));
}

TEST_F(FolderParts, ShardsThatShareAKeyAreNotJoinedByGuess) {
  write_floats("s/m-1-of-2.safetensors", {{"a", 1}});
  write_floats("s/m-2-of-2.safetensors", {{"a", 2}});
  EXPECT_THAT([&] { open("s"); }, fails_saying<ckpt::InputError>("restore the index"));
}

TEST_F(FolderParts, OneShardSaysThatItIsOnlyAPart) {
  EXPECT_THAT(
      unread_of(Reader::open(foreign_fixture("folders/shards/model-00002-of-00003.safetensors"))),
      ElementsAre("model-N-of-00003.safetensors"));
}

TEST_F(FolderParts, WhatAnIndexOmitsIsStillAccountedFor) {
  write_floats("s/model-1-of-3.safetensors", {{"a", 1}, {"b", 7}, {"unlisted", 3}});
  write_floats("s/model-2-of-3.safetensors", {{"b", 2}});
  write_floats("s/model-3-of-3.safetensors", {{"c", 4}});
  write_file(dir_ / "s/model.safetensors.index.json",
             R"({"weight_map": {"a": "model-1-of-3.safetensors",
                                "b": "model-2-of-3.safetensors"}})");
  const Reader reader = open("s");
  EXPECT_THAT(keys_of(reader), ElementsAre("a", "b", "unlisted"));
  EXPECT_THAT(reader.load("b").to_doubles(), ElementsAre(2));
  EXPECT_THAT(unread_of(reader),
              ElementsAre("model-1-of-3.safetensors/b", "model-3-of-3.safetensors"));
}

TEST_F(FolderParts, ATrainersRunMeansItsLatestOrItsBestSave) {
  copy_of("folders/trainer_run", "run");
  const auto listed = ckpt::list_checkpoints(dir_ / "run");
  ASSERT_EQ(listed.size(), 2U);
  EXPECT_EQ(listed[0].step, 5);
  EXPECT_TRUE(listed[0].best && listed[0].metric && !listed[1].best);
  EXPECT_EQ(open("run").path(), dir_ / "run/checkpoint-10");
  EXPECT_EQ(open("run", true).step(), 5);
  EXPECT_EQ(ckpt::latest_checkpoint(dir_ / "run"), dir_ / "run/checkpoint-10");
  EXPECT_EQ(warnings_, "");
}

TEST_F(FolderParts, ASaveThatLostItsModelGivesWayToTheOneBeforeAndNeverToItsOptimizer) {
  std::filesystem::remove(copy_of("folders/trainer_run", "run") /
                          "checkpoint-10/model.safetensors");
  EXPECT_THAT([&] { open("run/checkpoint-10"); }, fails_saying<DamagedError>("model.safetensors"));
  EXPECT_EQ(open("run").step(), 5);
  EXPECT_THAT(warnings_, HasSubstr("checkpoint-10"));
}

TEST_F(FolderParts, AcceleratesSecondModelNeverStandsInForItsFirst) {
  std::filesystem::rename(copy_of("folders/accelerate", "checkpoint_7") / "model.safetensors",
                          dir_ / "checkpoint_7/model_1.safetensors");
  EXPECT_THAT([&] { open("checkpoint_7"); }, fails_saying<DamagedError>("model.safetensors"));
}

TEST_F(FolderParts, AWholeModelCountsBeforeTheIndexOfAnEarlierSave) {
  write_floats("s/model.safetensors", {{"w", 1}});
  copy_of("folders/shards/model.safetensors.index.json", "s");
  EXPECT_THAT(keys_of(open("s")), ElementsAre("w"));
}

TEST_F(FolderParts, AnOptimizersFileNeverStandsInForADamagedModelOfAnyName) {
  write_floats("s/generator.safetensors", {{"w", 1}});
  cut_short("s/generator.safetensors");
  copy_of("folders/accelerate/optimizer.bin", "s/optimizer.pt");
  EXPECT_THAT([&] { open("s"); }, fails_saying<DamagedError>("generator.safetensors"));
}

TEST_F(FolderParts, ATrainersStateMayHaveWhatOnlyPythonWrites) {
  write_floats("s/model.safetensors", {{"w", 1}});
  write_file(dir_ / "s/trainer_state.json",
             R"({"log_history": [{"loss": NaN, "global_step": 1}, {"loss": -Infinity}],
                 "note": "a \" NaN", "global_step": 12})");
  const Reader reader = open("s");
  EXPECT_EQ(reader.step(), 12);
  EXPECT_EQ(reader.scalars().at("trainer_state/note"), ckpt::Scalar("a \" NaN"));
}

TEST_F(FolderParts, ATrainersStateIsHeldToItsLimits) {
  write_floats("s/model.safetensors", {{"w", 1}});
  std::string members = "{";
  for (int i = 0; i <= 10'000; ++i) members += fmt::format("\"{}\": 1,", i);
  for (const std::string& state : {"{\"a\":" + std::string(64, '['), members}) {
    write_file(dir_ / "s/trainer_state.json", state);
    EXPECT_THAT([&] { open("s"); }, fails_saying<ckpt::InputError>("trainer_state.json"));
  }
}

TEST_F(FolderParts, ADistributedCheckpointWithoutItsMetadataIsDamaged) {
  std::filesystem::remove(copy_of("folders/distributed", "d") / ".metadata");
  EXPECT_THAT([&] { open("d"); }, fails_saying<DamagedError>(".metadata"));
}

TEST_F(FolderParts, DistributedCheckpointsInNumberedFoldersAreARun) {
  std::filesystem::create_directory(dir_ / "run");
  copy_of("folders/distributed", "run/step-3");
  copy_of("distributed/sharded", "run/step-30");
  EXPECT_EQ(ckpt::list_checkpoints(dir_ / "run").size(), 2U);
  EXPECT_EQ(open("run").step(), 30);
}

TEST_F(FolderParts, TheFilesOfRanksOrOfArraysAreOneCheckpoint) {
  write_floats("ranks/model_rank_0.safetensors", {{"w", 1}});
  write_floats("ranks/model_rank_1.safetensors", {{"w", 2}});
  EXPECT_THAT(keys_of(open("ranks")), ElementsAre("model_rank_0/w", "model_rank_1/w"));
  std::filesystem::create_directory(dir_ / "arrays");
  for (const char* name : {"arrays/w.npy", "arrays/weights_0.npy", "arrays/2.bias.npy"})
    copy_of("arrays/plain.npy", name);
  EXPECT_EQ(open("arrays").tensors().size(), 3U);
  std::filesystem::create_directory(dir_ / "saves");
  for (const char* name : {"saves/net-1.npy", "saves/net-2.npy"}) copy_of("arrays/plain.npy", name);
  EXPECT_EQ(open("saves").step(), 2);
}

TEST_F(FolderParts, ASecondCopyOfTheModelIsLeftOutByName) {
  write_floats("s/model.safetensors", {{"w", 1}});
  copy_of("pytorch/bare_tensor.pt", "s/pytorch_model.bin");
  const Reader reader = open("s");
  EXPECT_THAT(keys_of(reader), ElementsAre("w"));
  EXPECT_THAT(unread_of(reader), ElementsAre("pytorch_model.bin"));
}

TEST_F(FolderParts, AnUnzippedTorchFileIsNamedAsThat) {
  for (const char* name : {"data.pkl", "version", "data/0"})
    write_file(dir_ / "model/archive" / name, "\x80\2}.");
  for (const char* path : {"model", "model/archive"}) {
    EXPECT_THAT([&] { open(path); }, fails_saying<ckpt::InputError>("unzipped"));
  }
}

}  // namespace
}  // namespace cairnn::testing
