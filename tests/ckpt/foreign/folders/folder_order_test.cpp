// A file is passed over in silence only where something shows that it is older.

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "ckpt/foreign/scratch_folder.h"

namespace cairnn::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class FolderOrder : public ScratchFolder {
 protected:
  /// Makes a new folder, in which each file's "w" is its place among `names`.
  std::string folder_of(const std::vector<std::string>& names) {
    std::string folder = "f" + std::to_string(++folders_);
    for (std::size_t i = 0; i < names.size(); ++i)
      write_floats(folder + "/" + names[i], {{"w", static_cast<float>(i)}});
    warnings_.clear();
    return folder;
  }

  bool is_listed_as_a_guess(const std::string& folder) const {
    return std::ranges::any_of(ckpt::list_checkpoints(dir_ / folder),
                               &ckpt::CheckpointInfo::order_is_guess);
  }

  int folders_ = 0;
};

TEST_F(FolderOrder, CountersInNamesGiveItWhateverScoresAreBesideThem) {
  const std::vector<std::vector<std::string>> series{
      {"net_epoch9_2.31.pt", "net_epoch10_1.72.pt"},
      {"epoch=1-step=90-val_loss=0.95.ckpt", "epoch=1-step=100-val_loss=0.31.ckpt"},
      {"loss2.5_iter_900.pt", "loss1.5_iter_1000.pt"},
      {"weights.09-0.85.pt", "weights.10-0.42.pt"},
      {"9.pt", "10.pt"},
      {"model_900.pt", "model_1k.pt"},
      {"epoch_9/net.pt", "epoch_10/net.pt"},
      {"step_500k.pt", "step_1M.pt"},
      {"epoch=1-step=200-v1.ckpt", "epoch=2-step=300.ckpt"},
      {"epoch-9-of-10.pt", "epoch-10-of-10.pt"},
      {"epoch_9/model.safetensors", "epoch_10/model.safetensors"}};
  for (const auto& names : series) {
    SCOPED_TRACE(names[0]);
    const std::string folder = folder_of(names);
    const ckpt::Reader reader = open(folder);
    EXPECT_THAT(reader.load("w").to_doubles(), ElementsAre(1));
    EXPECT_THAT(unread_of(reader), IsEmpty());
    EXPECT_EQ(warnings_, "");
    EXPECT_FALSE(is_listed_as_a_guess(folder));
  }
}

TEST_F(FolderOrder, WhatTheFilesRecordCountsBeforeTheirNames) {
  write_floats("f/net_1.72.pt", {{"w", 3}}, {{"iteration", "300"}});
  write_floats("f/net_1.95.pt", {{"w", 2}}, {{"iteration", "200"}});
  write_floats("f/net-7.pt", {{"w", 1}}, {{"iteration", "100"}});
  EXPECT_THAT(open("f").load("w").to_doubles(), ElementsAre(3));
  EXPECT_EQ(warnings_, "");
}

TEST_F(FolderOrder, WithoutEvidenceItIsCalledAGuessAndTheOthersAreLeftOut) {
  const std::vector<std::vector<std::string>> unordered{
      {"net_epoch0_1.72.pt", "net_epoch0_2.31.pt"},
      {"loss-1.72.pt", "loss-2.31.pt"},
      {"acc-91.pt", "acc-95.pt"},
      {"best.pt", "model-5.pt"},
      {"decoder.pt", "encoder.pt"},
      {"decoder-5.pt", "encoder-5.pt"},
      {"net_125M.pt", "net_350M.pt"},
      {"ckpt_01_01_2026.pt", "ckpt_31_12_2025.pt"},
      {"epoch_1.pt", "step_50.pt"},
      {"resnet18.pt", "resnet50.pt"}};
  for (const auto& names : unordered) {
    SCOPED_TRACE(names[0]);
    const std::string folder = folder_of(names);
    const ckpt::Reader reader = open(folder);
    EXPECT_THAT(warnings_, HasSubstr("is a guess"));
    EXPECT_THAT(unread_of(reader), ElementsAre(names[reader.path().filename() == names[0]]));
    EXPECT_TRUE(is_listed_as_a_guess(folder));
  }
}

TEST_F(FolderOrder, RecordsThatDisagreeAreNoEvidence) {
  write_floats("f/a.pt", {{"w", 1}}, {{"epoch", "2"}, {"step", "10"}});
  write_floats("f/b.pt", {{"w", 2}}, {{"epoch", "1"}, {"step", "90"}});
  open("f");
  EXPECT_THAT(warnings_, HasSubstr("is a guess"));
}

TEST_F(FolderOrder, BareNumbersOfFilesThatRecordOneStepAreNoOrder) {
  for (const char* name : {"model_0.pt", "model_1.pt"}) {
    write_floats(std::string("parts/") + name, {{"w", 1}}, {{"iteration", "5"}});
    // Accelerate's count within an update is the same in all its saves.
    write_floats(std::string("saves/") + name, {{"w", 1}}, {{"random_states_0/step", "1"}});
  }
  EXPECT_THAT(unread_of(open("saves")), IsEmpty());
  EXPECT_THAT(unread_of(open("parts")), ElementsAre("model_0.pt"));
}

TEST_F(FolderOrder, AnotherModelsNewestSaveIsLeftOutThoughItIsOlder) {
  const std::string folder = folder_of({"critic-1.pt", "critic-2.pt", "actor-2.pt", "actor-3.pt"});
  EXPECT_THAT(unread_of(open(folder)), ElementsAre("critic-2.pt"));
  EXPECT_EQ(warnings_, "");
}

TEST_F(FolderOrder, WhatIsNoCheckpointIsLeftOutUnlessItIsOlderOrHoldsNoTensors) {
  const std::string folder = folder_of({"step_1/net.pt", "step_2/net.pt", "ema/net.pt"});
  for (const char* name : {"head.raw", "step_1.raw", "step_1/head.raw", "step_2/head.raw"}) {
    write_file(dir_ / folder / name, std::string("\0\1\2", 3));
  }
  write_file(dir_ / folder / "logs/notes.txt", "hello");
  std::filesystem::copy(fixture("import/vocabularies/named.pkl"), dir_ / folder);
  EXPECT_THAT(unread_of(open(folder)), ElementsAre("ema", "head.raw", "step_2/head.raw"));
}

TEST_F(FolderOrder, ANumberedSubfolderNeverOutranksTheFoldersOwnCheckpoints) {
  const ckpt::Reader reader =
      open(folder_of({"model-1.pt", "model-2.pt", "step-3/predictions.pt"}));
  EXPECT_EQ(reader.path().filename(), "model-2.pt");
  EXPECT_THAT(unread_of(reader), ElementsAre("step-3"));
}

TEST_F(FolderOrder, NumberedRunsAreNoSeries) {
  const std::string folder = folder_of({"run-1/net.pt", "run-2/net.pt", "7/net.pt"});
  EXPECT_THROW(open(folder), ckpt::CheckpointNotFound);
}

TEST_F(FolderOrder, AStateFileMayNameACheckpointInASubfolder) {
  const std::string folder = folder_of({"epoch_1/net", "epoch_2/net", "epoch_3/net"});
  write_file(dir_ / folder / "checkpoint", "model_checkpoint_path: \"epoch_2/net\"\n");
  EXPECT_THAT(open(folder).load("w").to_doubles(), ElementsAre(1));
  EXPECT_THAT(unread_of(open(folder)), IsEmpty());
}

TEST_F(FolderOrder, AnOptimizersFileOfTheSameStepIsLeftOutAndNeverTaken) {
  const ckpt::Reader reader =
      open(folder_of({"model-1.pt", "model-2.pt", "optimizer-1.pt", "optimizer-2.pt"}));
  EXPECT_EQ(reader.path().filename(), "model-2.pt");
  EXPECT_THAT(unread_of(reader), ElementsAre("optimizer-2.pt"));
}

TEST_F(FolderOrder, AStateFileSettlesItAndOneThatNamesNothingHereIsWarnedOf) {
  const std::string folder = folder_of({"a.pt", "b.pt"});
  write_file(dir_ / folder / "checkpoint", "a.pt\n");
  EXPECT_EQ(open(folder).path().filename(), "a.pt");
  EXPECT_EQ(warnings_, "");
  std::filesystem::remove(dir_ / folder / "a.pt");
  EXPECT_EQ(open(folder).path().filename(), "b.pt");
  EXPECT_THAT(warnings_, HasSubstr("calls a.pt the latest"));
}

}  // namespace
}  // namespace cairnn::testing
