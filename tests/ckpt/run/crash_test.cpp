#include <random>
#include <set>

#include "ckpt/samples.h"

namespace cairnn::ckpt::test {
namespace {

/// What the saves that have returned entitle their caller to.
struct Acknowledged {
  std::int64_t step = -1;
  std::optional<double> best;
};

/// What is wrong with a run after a crash; empty if nothing is.
std::string fault_after_crash(MemoryFiles& files, const Acknowledged& promised) try {
  std::string fault;
  const Warn complain = [&](const std::string& message) { fault = message; };
  if (promised.step >= 0) {
    if (Reader::open("/run", {.warn = complain, .files = &files}).step() < promised.step) {
      return "a reader finds only an older checkpoint";
    }
  }
  Manager manager("/run", {.latest = 1}, {.warn = complain, .files = &files});
  for (const CheckpointInfo& info : list_checkpoints("/run", Listing::every_copy, files)) {
    if (!is_of_one_step(Reader::open(info.path, {.files = &files}))) return "wrong values";
  }
  const auto latest = manager.latest();
  if ((latest ? latest->step : -1) < promised.step) return "an acknowledged checkpoint is lost";
  if (promised.best && (manager.best().empty() || manager.best()[0].metric > promised.best)) {
    return "the best is lost";
  }
  for (const char* folder : {"/run/save_model", "/run/best_model"}) {
    for (const std::string& name : files.names(folder)) {
      if (name.starts_with('.')) return name + " is left over";
    }
  }
  return fault;
} catch (const Error& error) {
  return error.what();
}

/// Saves, replaces and prunes, and looks at what a crash before each operation would leave.
class CrashTrial {
 public:
  /// Syncs of the kind `dropped` do nothing.
  explicit CrashTrial(bool hard_links, const std::string& dropped = {}) : hard_links_(hard_links) {
    files_.before = [this](const auto& operation, const auto& path) { observe(operation, path); };
    files_.ignores_sync = [&](const Path& path) {
      sync_kinds.insert(kind_of_sync(path));
      return kind_of_sync(path) == dropped;
    };
    Manager manager("/run", {.latest = 1}, {.files = &files_});
    save(manager, {.step = 1});
    save(manager, {.step = 2, .metric = 5});
    save(manager, {.step = 3});
    save(manager, {.step = 3, .metric = 4});
    save(manager, {.step = 4, .provisional = true});
    manager.confirm(4);
    manager.wait();
    crash("the end");
  }

  std::string fault;
  int crashes = 0;
  std::set<std::string> sync_kinds;

 private:
  void save(Manager& manager, const SaveOptions& options) {
    save_step(manager, options);
    promised_ = {options.step, options.metric ? options.metric : promised_.best};
    crash("an acknowledgement");
  }

  /// Its path without the digits, and for the two lists' folders what the sync is there for.
  std::string kind_of_sync(const Path& path) const {
    std::string kind = path.string();
    if (kind.ends_with("_model")) kind += " after " + last_renamed_;
    std::erase_if(kind, [](char letter) { return letter >= '0' && letter <= '9'; });
    return kind;
  }

  void observe(const std::string& operation, const Path& path) {
    if (operation == "link" && !hard_links_) throw IoError("cannot link", EPERM);
    if (operation == "kind" || operation == "list" || operation == "open" || operation == "read")
      return;
    crash(operation + " " + path.string());
    if (operation == "rename") last_renamed_ = path.filename();
  }

  void crash(const std::string& moment) {
    const auto check = [&](const char* how, const std::unique_ptr<MemoryFiles>& image) {
      const std::string found = fault_after_crash(*image, promised_);
      if (!found.empty()) fault = std::string(how) + " at " + moment + ": " + found;
      ++crashes;
    };
    if (!fault.empty()) return;
    check("a kill", files_.after_kill());
    check("a power cut that keeps no names", files_.after_power_cut([] { return false; }));
    check("a power cut that keeps all names", files_.after_power_cut([] { return true; }));
    for (int trial = 0; trial < 2; ++trial) {
      check("a power cut that keeps some names",
            files_.after_power_cut([&] { return random_() % 2 == 0; }));
    }
  }

  bool hard_links_;
  MemoryFiles files_;
  Acknowledged promised_;
  std::string last_renamed_ = "the start";
  std::mt19937 random_{1};
};

TEST(Crash, AtAnyOperationLosesNothingAcknowledged) {
  const CrashTrial trial(true);
  EXPECT_EQ(trial.fault, "");
  EXPECT_GT(trial.crashes, 1000);
}

TEST(Crash, AtAnyOperationLosesNothingWithoutHardLinks) { EXPECT_EQ(CrashTrial(false).fault, ""); }

TEST(Crash, FindsTheLossWhenANeededSyncIsRemoved) {
  for (const char* sync : {
           "/",
           "/run",
           "/run/save_model/.model-.tmp/manifest.json",
           "/run/save_model/.model-.tmp/model.safetensors",
           "/run/save_model/.model-.tmp/ema.safetensors",
           "/run/save_model/.model-.tmp/optimizer.safetensors",
           "/run/save_model/.model-.tmp/replica-.safetensors",
           "/run/save_model/.model-.tmp/param.json",
           "/run/save_model/.model-.tmp",
           "/run/save_model after model-",
           "/run/save_model after .model-.trash",
           "/run/best_model/.model-.tmp",
           "/run/best_model after model-",
           "/run/best_model after .model-.trash",
       }) {
    EXPECT_NE(CrashTrial(true, sync).fault, "") << sync;
  }
  EXPECT_NE(CrashTrial(false, "/run/best_model/.model-.tmp/model.safetensors").fault, "");
}

TEST(Crash, PowerCutAfterAKillLosesNothingThatTheRestartReliedOn) {
  MemoryFiles files;
  std::unique_ptr<MemoryFiles> killed;
  {
    Manager manager("/run", {.latest = 1}, {.files = &files});
    save_step(manager, {.step = 1});
    files.before = [&](const std::string& operation, const Path& path) {
      if (operation == "sync_dir" && path == "/run/save_model" && !killed)
        killed = files.after_kill();
    };
    save_step(manager, {.step = 2});
  }
  Manager restarted("/run", {.latest = 1}, {.files = killed.get()});
  ASSERT_EQ(restarted.open_latest().value().step(), 2);
  EXPECT_EQ(fault_after_crash(*killed->after_power_cut([] { return false; }), {2}), "");
}

}  // namespace
}  // namespace cairnn::ckpt::test
