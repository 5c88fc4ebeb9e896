#include "cairnn/ckpt/reader.h"
#include "ckpt/foreign/fuzz/targets.h"
#include "ckpt/foreign/helpers.h"
#include "ckpt/foreign/read_only_files.h"

namespace cairnn::testing {
namespace {

/// A fixture's folder in memory, of which one file is to be spoilt.
class SpoiltFixture {
 public:
  SpoiltFixture(const std::string& checkpoint, const std::string& suffix)
      : path_(foreign_fixture(checkpoint)) {
    for (const auto& entry : std::filesystem::directory_iterator(path_.parent_path())) {
      if (entry.path().string().starts_with(path_.string())) {
        files_.contents[entry.path()] = read_file(entry.path());
      }
    }
    victim_ = &files_.contents.at(path_.string() + suffix);
  }

  std::string& victim() { return *victim_; }

  /// Every tensor's key and bytes; nothing if the checkpoint is refused.
  std::optional<std::string> read() {
    std::string all;
    try {
      const auto reader = ckpt::Reader::open(path_, {.files = &files_});
      for (const ckpt::TensorInfo& tensor : reader.tensors()) {
        all += tensor.key;
        reader.stream(tensor.key, [&](auto piece) {
          all.append(reinterpret_cast<const char*>(piece.data()), piece.size());
        });
      }
      reader.verify();
    } catch (const ckpt::Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr(path_.filename().string()));
      return {};
    }
    return all;
  }

 private:
  std::filesystem::path path_;
  ReadOnlyFiles files_;
  std::string* victim_;
};

const std::pair<const char*, const char*> kChecksummedFiles[] = {
    {"tensorflow/types/model", ".index"},
    {"tensorflow/types/model", ".data-00000-of-00001"},
    {"tensorflow/objects/ckpt-1", ".data-00000-of-00001"},
    {"tensorflow/snappy/model", ".index"},
    {"arrays/compressed.npz", ""},
    {"pytorch/bare_tensor.pt", ""},
    {"pytorch/deflated.pt", ""}};

TEST(BadFiles, AFlippedBitIsRefusedOrChangesNothingThatIsRead) {
  for (const auto& [checkpoint, suffix] : kChecksummedFiles) {
    SpoiltFixture spoilt(checkpoint, suffix);
    const auto intact = spoilt.read();
    ASSERT_TRUE(intact) << checkpoint;
    for (std::size_t at = 0; at < spoilt.victim().size(); ++at) {
      spoilt.victim()[at] ^= static_cast<char>(1 << at % 8);
      const auto outcome = spoilt.read();
      EXPECT_TRUE(!outcome || outcome == intact) << checkpoint << suffix << " at " << at;
      spoilt.victim()[at] ^= static_cast<char>(1 << at % 8);
    }
  }
}

TEST(BadFiles, AFileCutAnywhereIsRefused) {
  std::vector cases(std::begin(kChecksummedFiles), std::end(kChecksummedFiles));
  cases.emplace_back("pytorch/legacy_protocol4.pt", "");
  cases.emplace_back("arrays/plain.npy", "");
  for (const auto& [checkpoint, suffix] : cases) {
    SpoiltFixture spoilt(checkpoint, suffix);
    for (std::int64_t size = std::ssize(spoilt.victim()) - 1; size >= 0; size -= 7) {
      spoilt.victim().resize(size);
      EXPECT_FALSE(spoilt.read()) << checkpoint << suffix << " cut to " << size;
    }
  }
}

TEST(BadFiles, OnlyTheTensorAskedForIsRead) {
  const TempDir dir;
  std::filesystem::copy(foreign_fixture("tensorflow/snappy"), dir.path());
  std::string data = read_file(dir / "model.data-00000-of-00001");
  data[0] ^= 1;
  write_file(dir / "model.data-00000-of-00001", data);
  EXPECT_EQ(ckpt::load_variable(dir / "model", "layer/1").bytes.size(), 8U);
  EXPECT_THAT([&] { ckpt::load_variable(dir / "model", "layer/0"); },
              fails_saying<ckpt::DamagedError>("'layer/0' fails its checksum"));
}

TEST(FuzzCorpus, EachSeedIsAcceptedAndEachFindingIsHarmless) {
  for (const auto& [name, target] : fuzz_targets()) {
    int seeds = 0;
    for (const auto& entry : std::filesystem::directory_iterator(fixture("fuzz") / name)) {
      const bool is_seed = entry.path().filename().string().starts_with("seed");
      const bool accepted = target(read_file(entry.path()));
      EXPECT_TRUE(accepted || !is_seed) << entry.path();
      seeds += is_seed ? 1 : 0;
    }
    EXPECT_GT(seeds, 0) << name;
  }
}

}  // namespace
}  // namespace cairnn::testing
