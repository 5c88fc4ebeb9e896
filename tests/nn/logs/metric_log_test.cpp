#include "logs/metric_log.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <bit>
#include <cmath>
#include <csignal>
#include <cstring>
#include <set>
#include <sstream>

#include "support/files.h"

namespace cairnn::logs {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::MatchesRegex;
using ::testing::StartsWith;

/// A bit at a time, from the definition.
std::uint32_t reference_checksum(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82F63B78U);
  }
  return std::rotr(~crc, 15) + 0xa282ead8U;
}

template <typename T>
T value_at(std::string_view bytes, std::size_t offset) {
  T value{};
  bytes.substr(offset).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

/// Makes writes past a size fail, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

class MetricLogTest : public ::testing::Test {
 protected:
  static constexpr std::size_t kAfterWallTime = 9;

  MetricLog open(std::int64_t step) {
    return {ckpt::HeldFolder(run_.path()), step,
            [this](const std::string& text) { warnings_.push_back(text); }};
  }

  void train(std::int64_t from, std::initializer_list<int> steps) {
    MetricLog log = open(from);
    for (const int step : steps) log.record("train", step, {{"loss", 1.5}});
  }

  std::set<fs::path> event_files() const {
    return {fs::directory_iterator(run_ / "tensorboard_log/train"), fs::directory_iterator()};
  }

  /// Each event without its time, in TensorBoard's order. Every record must be whole.
  std::vector<std::string> events() const {
    std::vector<std::string> found;
    for (const fs::path& path : event_files()) {
      for (std::string rest = testing::read_file(path); !rest.empty();) {
        const auto length = value_at<std::uint64_t>(rest, 0);
        const std::string event = rest.substr(12, length);
        EXPECT_EQ(value_at<std::uint32_t>(rest, 8), reference_checksum(rest.substr(0, 8)));
        EXPECT_EQ(value_at<std::uint32_t>(rest, 12 + length), reference_checksum(event));
        found.push_back(event.substr(kAfterWallTime));
        rest.erase(0, 16 + length);
      }
    }
    return found;
  }

  void expect_steps(const std::vector<int>& steps) const {
    std::vector<int> in_events;
    for (const std::string& event : events()) {
      if (event[0] == '\x10') in_events.push_back(event[1]);
    }
    EXPECT_EQ(in_events, steps);
    std::vector<int> in_lines;
    std::istringstream lines(testing::read_file(metrics_));
    for (std::string line; std::getline(lines, line);) {
      ASSERT_THAT(line, MatchesRegex(R"(\{"step":[0-9]+,[^{]*\})"));
      in_lines.push_back(std::stoi(line.substr(line.find(':') + 1)));
    }
    EXPECT_EQ(in_lines, steps);
  }

  testing::TempDir run_;
  fs::path metrics_ = run_ / "metrics.jsonl";
  std::vector<std::string> warnings_;
};

TEST_F(MetricLogTest, EventsHaveTheBytesThatTensorBoardWrites) {
  train(0, {7});
  // Event(file_version=...) and Event(step=7, summary=Summary(value=[{tag, simple_value}])).
  EXPECT_THAT(events(),
              ElementsAre("\x1a\rbrain.Event:2", "\x10\x07*\r\n\x0b\n\x04loss\x15\x00\x00\xc0?"s));
  EXPECT_THAT(event_files().begin()->filename().string(), StartsWith("events.out.tfevents."));
}

TEST_F(MetricLogTest, ALineIsJsonEvenWhenTheLossIsNot) {
  open(0).record("valid", 3, {{"loss", std::nan("")}, {"perplexity", INFINITY}, {"epoch", 0.5}});
  EXPECT_THAT(testing::read_file(metrics_),
              MatchesRegex(R"(\{"step":3,"split":"valid","time":[0-9]+,)"
                           R"("loss":null,"perplexity":null,"epoch":0.5\})"
                           "\n"));
}

TEST_F(MetricLogTest, AResumedRunShowsEachStepOnce) {
  train(0, {1, 2, 3, 4});
  train(2, {2, 3});
  train(3, {4, 5});
  train(1, {2, 3, 4});
  expect_steps({1, 2, 3, 4});
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(MetricLogTest, ATornLastRecordIsDroppedWhereverItWasCut) {
  for (int lost = 1; lost < 40; ++lost) {
    fs::remove_all(run_ / "tensorboard_log");
    train(0, {1, 2});
    for (const fs::path& path : {metrics_, *event_files().begin()}) {
      fs::resize_file(path, fs::file_size(path) - lost);
    }
    train(2, {3});
    expect_steps({1, 3});
  }
}

TEST_F(MetricLogTest, ZerosLeftByAPowerFailureAreDropped) {
  train(0, {1});
  for (const fs::path& path : {metrics_, *event_files().begin()}) {
    fs::resize_file(path, fs::file_size(path) + 100);
  }
  train(1, {2});
  expect_steps({1, 2});
}

TEST_F(MetricLogTest, WhatOtherProgramsWroteIsKept) {
  const fs::path events = run_ / "tensorboard_log/train/events.out.tfevents.1.host";
  testing::write_file(events, "theirs");
  testing::write_file(metrics_, "{\"step\":9}\n{\"note\": 1}");
  train(0, {1});
  EXPECT_EQ(testing::read_file(events), "theirs");
  EXPECT_THAT(testing::read_file(metrics_),
              StartsWith("{\"step\":9}\n{\"note\": 1}\n{\"step\":1,"));
}

TEST_F(MetricLogTest, NothingIsWrittenOnceTheFolderIsMoved) {
  const testing::TempDir parent;
  fs::create_directory(parent / "run");
  MetricLog log(ckpt::HeldFolder(parent / "run"), 0, {});
  log.record("train", 1, {{"loss", 1}});
  const std::string before = testing::read_file(parent / "run/metrics.jsonl");
  fs::rename(parent / "run", parent / "moved");
  for (const char* split : {"train", "valid"}) log.record(split, 2, {{"loss", 1}});

  EXPECT_EQ(testing::read_file(parent / "moved/metrics.jsonl"), before);
  EXPECT_FALSE(fs::exists(parent / "run"));
}

TEST_F(MetricLogTest, AFileThatIsReplacedOrRemovedGetsTheLaterRecords) {
  MetricLog log = open(0);
  log.record("train", 1, {{"loss", 1.5}});
  fs::copy(run_ / "metrics.jsonl", run_ / "edited");
  fs::rename(run_ / "edited", run_ / "metrics.jsonl");
  log.record("train", 2, {{"loss", 1.5}});
  expect_steps({1, 2});

  fs::remove(run_ / "metrics.jsonl");
  fs::remove_all(run_ / "tensorboard_log");
  log.record("train", 3, {{"loss", 1.5}});
  expect_steps({3});
}

TEST_F(MetricLogTest, AFullDiskWarnsOnceAFileAndLeavesNoHalfRecord) {
  MetricLog log = open(0);
  log.record("train", 1, {{"loss", 1}});
  {
    const FileSizeLimit full(100);
    log.record("train", 2, {{"loss", 1}});
    log.record("train", 3, {{"loss", 1}});
  }
  log.record("train", 4, {{"loss", 1}});
  expect_steps({1, 4});
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("tfevents"), HasSubstr("metrics.jsonl")));
}

}  // namespace
}  // namespace cairnn::logs
