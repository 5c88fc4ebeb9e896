// A reader beside a writer, with the writer's operations falling anywhere among the reader's.

#include <random>

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

using History = std::vector<std::unique_ptr<MemoryFiles>>;

/// Shows a reader the states that a writer went through. `pace` says how many of them pass before
/// each operation.
class Playback final : public FileSystem {
 public:
  Playback(const History& history, std::size_t start, std::function<std::size_t()> pace)
      : history_(history), now_(start), pace_(std::move(pace)) {}

  Kind kind(const Path& path) override { return advance().kind(path); }
  std::vector<std::string> list(const Path& folder) override { return advance().list(folder); }
  std::unique_ptr<ReadFile> open(const Path& file) override { return advance().open(file); }

  std::unique_ptr<WriteFile> create(const Path& file, bool) override { throw refusal(file); }
  void make_dir(const Path& folder) override { throw refusal(folder); }
  void rename(const Path& from, const Path&) override { throw refusal(from); }
  void link(const Path& from, const Path&) override { throw refusal(from); }
  void remove(const Path& path) override { throw refusal(path); }
  void sync_dir(const Path& folder) override { throw refusal(folder); }
  std::shared_ptr<void> lock(const Path& file) override { throw refusal(file); }

 private:
  static IoError refusal(const Path& path) { return {"cannot change " + path.string(), EROFS}; }

  MemoryFiles& advance() {
    now_ = std::min(now_ + pace_(), history_.size() - 1);
    return *history_[now_];
  }

  const History& history_;
  std::size_t now_;
  std::function<std::size_t()> pace_;
};

class BesideAWriter : public InMemory {
 protected:
  /// Keeps each state of `files` that `write` passes through, but for the filling of its temporary
  /// files and the emptying of its trash, where no reader looks.
  void record(const std::function<void()>& write) {
    files.before = [&](const std::string& operation, const Path& path) {
      const bool deletes =
          operation == "remove" && path.native().find(".trash") == std::string::npos;
      if (deletes || (operation == "rename" && path.filename().native().find("model-") < 2) ||
          (operation == "rename" && path.parent_path() == "/")) {
        history.push_back(files.after_kill());
      }
    };
    write();
    files.before = {};
    history.push_back(files.after_kill());
  }

  /// Calls `read` from each state on, with a writer that is slow, fast or jerky.
  void read_throughout(const std::function<void(FileSystem&)>& read, unsigned schedules = 1500) {
    for (unsigned seed = 0; seed < schedules && !HasFailure(); ++seed) {
      SCOPED_TRACE("schedule " + std::to_string(seed));
      std::mt19937 random(seed);
      const unsigned rarity = 1U << random() % 5;
      const unsigned longest = 1U << random() % 3;
      Playback playback(history, seed % history.size(),
                        [&] { return random() % rarity == 0 ? random() % (longest + 1) : 0; });
      EXPECT_NO_THROW(read(playback));
    }
    EXPECT_THAT(warnings, IsEmpty());
  }

  Reader open_whole(FileSystem& view, const Path& path, bool prefer_best = false) {
    Reader reader = Reader::open(path, {.prefer_best = prefer_best, .warn = warn, .files = &view});
    EXPECT_EQ(reader.format(), "cairnn");
    EXPECT_TRUE(is_of_one_step(reader));
    return reader;
  }

  /// Each step is saved twice and is the best so far, so both folders are replaced and pruned.
  void record_a_run() {
    Manager manager = manage({.latest = 1, .best = 1});
    save_step(manager, {.step = 1, .metric = -1});
    record([&] {
      for (const std::int64_t step : {1, 2, 2, 3, 3}) {
        save_step(manager, {.step = step, .metric = -static_cast<double>(step)});
      }
    });
  }

  History history;
};

TEST_F(BesideAWriter, ARunAlwaysOpensWhole) {
  record_a_run();
  read_throughout([&](FileSystem& view) { open_whole(view, run); });
  read_throughout([&](FileSystem& view) { open_whole(view, run, true); });
}

TEST_F(BesideAWriter, AFolderOfCheckpointsAlwaysOpensWhole) {
  record_a_run();
  read_throughout([&](FileSystem& view) { open_whole(view, recent); });
}

TEST_F(BesideAWriter, AListingIsNeverEmptyAndShowsNoDamage) {
  record_a_run();
  for (const Path& folder : {run, recent}) {
    read_throughout([&](FileSystem& view) {
      for (const Listing listing : {Listing::everything, Listing::distinct}) {
        const auto listed = list_checkpoints(folder, listing, view);
        EXPECT_FALSE(listed.empty());
        for (const CheckpointInfo& info : listed) {
          EXPECT_EQ(info.damage, "");
          EXPECT_TRUE(info.step);
        }
      }
    });
  }
}

TEST_F(BesideAWriter, TheLatestIsNotPassedOverWhileItIsReplaced) {
  Manager manager = manage({.latest = 2});
  for (const std::int64_t step : {1, 2}) save_step(manager, {.step = step});
  record([&] {
    for (int again = 0; again < 2; ++again) save_step(manager, {.step = 2});
  });
  read_throughout([&](FileSystem& view) { EXPECT_EQ(open_whole(view, run).step(), 2); }, 5000);
  read_throughout([&](FileSystem& view) { open_whole(view, recent / "model-2"); });
}

TEST_F(BesideAWriter, AFolderThatIsSavedOverAlwaysOpensWhole) {
  Writer writer({.files = &files});
  const auto save = [&](std::int64_t step) {
    Training state(step);
    writer.save(Plan(state), "/saved", {.step = step}).wait();
  };
  save(1);
  record([&] {
    for (const std::int64_t step : {1, 2, 3}) save(step);
  });
  read_throughout([&](FileSystem& view) { open_whole(view, "/saved"); });
}

}  // namespace
}  // namespace cairnn::ckpt::test
