// A manager whose folder is deleted, moved or replaced under it.

#include <filesystem>
#include <set>

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

namespace fs = std::filesystem;

/// Every name under a folder, with the contents of the files.
std::string tree_of(const Path& folder) {
  using Walk = fs::recursive_directory_iterator;
  std::string all;
  for (const Path& path : std::set<Path>(Walk(folder), Walk())) {
    all += path.string() + (fs::is_regular_file(path) ? read_file(path) : "");
  }
  return all;
}

/// A user's file system, which has paths alone.
class ForwardedFiles final : public FileSystem {
 public:
  Kind kind(const Path& path) override { return to_.kind(path); }
  std::vector<std::string> list(const Path& folder) override { return to_.list(folder); }
  std::unique_ptr<ReadFile> open(const Path& file) override { return to_.open(file); }
  std::unique_ptr<WriteFile> create(const Path& file, bool direct) override {
    return to_.create(file, direct);
  }
  void make_dir(const Path& folder) override { to_.make_dir(folder); }
  void rename(const Path& from, const Path& to) override { to_.rename(from, to); }
  void link(const Path& from, const Path& to) override { to_.link(from, to); }
  void remove(const Path& path) override { to_.remove(path); }
  void sync_dir(const Path& folder) override { to_.sync_dir(folder); }
  std::shared_ptr<void> lock(const Path& file) override { return to_.lock(file); }

 private:
  FileSystem& to_ = system_files();
};

class Holding : public ::testing::Test {
 protected:
  ~Holding() override { fs::current_path(working_directory); }

  void start(const Path& path, FileSystem* files = nullptr) {
    old.emplace(path, Retention{.latest = 1},
                WriterOptions{.warn = [](const std::string&) {}, .files = files});
    save_step(*old, {.step = 100, .metric = 2});
  }

  void start_another() const {
    Manager manager(run);
    for (const int step : {1, 2}) save_step(manager, {.step = step, .metric = 9});
  }

  void expect_lost(const Path& named) {
    const std::string before = tree_of(dir.path());
    EXPECT_THAT(thrown<FolderLostError>([&] { save_step(*old, {.step = 200, .metric = 1}); }),
                ::testing::StartsWith(named.string() + " was deleted, moved or replaced"));
    old->confirm(300);
    EXPECT_THROW(old->wait(), FolderLostError);
    EXPECT_THROW(old->open_latest(), FolderLostError);
    EXPECT_THROW(old->best(), FolderLostError);
    EXPECT_THROW(old->rewind(0), FolderLostError);
    EXPECT_THROW(old->discard_all(), FolderLostError);
    EXPECT_THROW(old->folder().files().create(run / "mine", false), FolderLostError);
    old.reset();
    EXPECT_TRUE(tree_of(dir.path()) == before);
  }

  const Path working_directory = fs::current_path();
  const TempDir dir;
  const Path run = dir / "run";
  ForwardedFiles forwarded;
  std::optional<Manager> old;
};

TEST_F(Holding, ADeletedFolderIsNotMadeAgain) {
  for (FileSystem* files : std::initializer_list<FileSystem*>{nullptr, &forwarded}) {
    start(run, files);
    fs::remove_all(run);
    expect_lost(run);
  }
}

TEST_F(Holding, NeitherAMovedFolderNorTheRunThatTakesItsPathIsChanged) {
  start(run, &system_files());
  fs::rename(run, dir / "moved");
  start_another();
  expect_lost(run);
}

TEST_F(Holding, AUsersFileSystemKnowsAnotherRunToo) {
  start(run, &forwarded);
  fs::remove_all(run);
  start_another();
  expect_lost(run / ".writer");
}

TEST_F(Holding, ACopyOfEitherSubfolderIsNotTheSubfolder) {
  for (const char* name : {"save_model", "best_model"}) {
    start(run);
    fs::rename(run / name, dir / name);
    fs::copy(dir / name, run / name, fs::copy_options::recursive);
    expect_lost(run / name);
  }
}

TEST_F(Holding, ADeletedLockMattersOnlyOnceAnotherWriterComes) {
  start(run);
  fs::remove(run / ".lock");
  save_step(*old, {.step = 101});
  const Manager other(run);
  expect_lost(run / ".lock");
}

TEST_F(Holding, WhatSlipsPastTheCheckStaysInTheHeldFolder) {
  start(run);
  const HeldFolder folder = old->folder();
  fs::rename(run, dir / "moved");
  start_another();
  // Reads make no check, so they show where a path leads.
  EXPECT_EQ(folder.files().kind(run / "save_model/model-100"), FileSystem::Kind::folder);
  EXPECT_EQ(folder.files().kind(run / "save_model/model-2"), FileSystem::Kind::absent);
}

TEST_F(Holding, ARelativePathOutlastsANewWorkingDirectoryAndTheOldOnesRenaming) {
  fs::create_directories(dir / "project");
  fs::current_path(dir / "project");
  start("run/");
  fs::current_path(dir.path());
  fs::rename(dir / "project", dir / "renamed");
  start_another();
  save_step(*old, {.step = 200, .metric = 1});

  EXPECT_TRUE(is_of_one_step(old->open_best().value()));
  EXPECT_EQ(steps_of(list_checkpoints(dir / "renamed/run")), Steps{200});
  EXPECT_EQ(steps_of(list_checkpoints(run)), (Steps{1, 2}));
}

TEST_F(Holding, LinksToTheFoldersWorkUntilTheyLeadElsewhere) {
  for (const char* name : {"first", "second", "scratch"}) fs::create_directory(dir / name);
  fs::create_directory_symlink(dir / "first", run);
  fs::create_directory_symlink(dir / "scratch", run / "save_model");
  start(run);
  save_step(*old, {.step = 101});
  EXPECT_EQ(steps_of(list_checkpoints(dir / "scratch")), Steps{101});

  fs::remove(run);
  fs::create_directory_symlink(dir / "second", run);
  expect_lost(run);
}

}  // namespace
}  // namespace cairnn::ckpt::test
