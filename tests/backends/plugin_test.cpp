#include <gmock/gmock.h>

#include <filesystem>
#include <string>

#include "support/files.h"
#include "support/process.h"

namespace cairnn::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

/// Runs host/bin/host on site/package/guest.so, by a relative path, with the plug-in in `place`.
Outcome run_with_plugin_in(const std::string& place,
                           const std::string& guest = "site/package/guest.so") {
  const TempDir folder;
  const auto install = [&](const char* built, const fs::path& path) {
    fs::create_directories(folder.path() / path.parent_path());
    fs::copy_file(built, folder.path() / path);
  };
  install(CAIRNN_HOST, "host/bin/host");
  install(CAIRNN_GUEST, "site/package/guest.so");
  install(CAIRNN_PROBE, fs::path(place) / "libcairnn_probe.so");
  fs::create_symlink("site/package/guest.so", folder / "link.so");
  return run_process({folder / "host/bin/host", guest},
                     {.folder = folder.path(), .environment = {"CAIRNN_PLUGIN_DIR="}});
}

TEST(PluginsInAnotherHost, AreFoundFromTheLibraryThatHoldsCairnn) {
  for (const char* place :
       {"site/package", "site/package/cairnn", "site/package/lib", "site/lib/cairnn", "site/lib"}) {
    const Outcome outcome = run_with_plugin_in(place);
    EXPECT_EQ(outcome.exit_code, 0) << place << outcome;
  }
}

TEST(PluginsInAnotherHost, AreFoundThroughALinkToThatLibrary) {
  const Outcome outcome = run_with_plugin_in("site/package", "./link.so");
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
}

TEST(PluginsInAnotherHost, AreAlsoFoundFromTheProgram) {
  for (const char* place : {"host/lib/cairnn", "host/lib"}) {
    const Outcome outcome = run_with_plugin_in(place);
    EXPECT_EQ(outcome.exit_code, 0) << place << outcome;
  }
}

TEST(PluginsInAnotherHost, OneThatIsElsewhereIsCalledMissing) {
  EXPECT_THAT(run_with_plugin_in("elsewhere").err, HasSubstr("libcairnn_probe.so is missing"));
}

TEST(PluginsInAnotherHost, SpellOptionsAsTheirLoaderDoes) {
  EXPECT_EQ(run_with_plugin_in("site/package").out, "use device = cpu");
}

}  // namespace
}  // namespace cairnn::testing
