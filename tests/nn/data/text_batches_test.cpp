#include "data/text_batches.h"

#include <gmock/gmock.h>

#include <numeric>

#include "cairnn/cpu/device.h"
#include "cairnn/nn/text.h"
#include "support/files.h"
#include "train/state/host_state.h"

namespace cairnn::data {
namespace {

using Positions = std::vector<std::int32_t>;

/// A text whose ids are their own positions.
Ids positions(std::int64_t size) {
  return {size, [size](std::int64_t first, std::span<std::int32_t> out) {
            EXPECT_LE(first + std::ssize(out), size);
            std::iota(out.begin(), out.end(), first);
          }};
}

struct HostBatch {
  Positions inputs, targets;
};

HostBatch next_batch(BatchSource& source, StreamRange mine) {
  static const std::unique_ptr<Device> device = make_cpu_device({.threads = 1});
  const Shape shape{source.steps(), mine.count};
  HostBatch batch{Positions(shape.elements()), Positions(shape.elements())};
  source.next(*device, mine, {batch.inputs.data(), DType::i32, shape},
              {batch.targets.data(), DType::i32, shape});
  return batch;
}

void restore_into(TrainingBatches& to, TrainingBatches& from) {
  train::unpack_host_state(to, train::pack_host_state(from));
}

TEST(TrainingBatches, FollowTheStatedOrderAndWrapAround) {
  for (const std::int64_t n : {2, 5, 23, 24, 25}) {
    TrainingBatches batches(positions(n), n, 4, 3);
    for (int epoch = 0; epoch < 2; ++epoch) {
      batches.start_epoch();
      ASSERT_EQ(batches.batches_left(), (n + 11) / 12);
      for (std::int64_t k = 0; batches.batches_left() > 0; ++k) {
        const HostBatch batch = next_batch(batches, {1, 2});
        for (std::int64_t i = 0; i < 8; ++i) {
          const std::int64_t position = (1 + i % 2) * (n / 3) + k * 4 + i / 2;
          EXPECT_EQ(batch.inputs[i], position % n);
          EXPECT_EQ(batch.targets[i], (position + 1) % n);
        }
      }
    }
  }
}

TEST(TrainingBatches, NewStreamsHalveTheLongestStretchesAndTheRestIsReadOnce) {
  TrainingBatches two(positions(100), 100, 5, 2);
  Positions read = next_batch(two, {0, 2}).inputs;
  for (const std::int32_t position : next_batch(two, {0, 2}).inputs) read.push_back(position);
  TrainingBatches four(positions(100), 100, 5, 4);
  restore_into(four, two);

  ASSERT_EQ(four.batches_left(), 4);
  EXPECT_THAT(
      (Positions{four.window(0)[0], four.window(1)[0], four.window(2)[0], four.window(3)[0]}),
      ::testing::ElementsAre(10, 60, 30, 80));
  while (four.batches_left() > 0) {
    for (const std::int32_t position : next_batch(four, {0, 4}).inputs) read.push_back(position);
  }
  Positions all(100);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::sort(read);
  EXPECT_EQ(read, all);
}

TEST(TrainingBatches, StreamsThatRemainKeepTheirCursorsUnderAnotherLength) {
  TrainingBatches four(positions(100), 100, 5, 4);
  next_batch(four, {0, 4});
  TrainingBatches two(positions(100), 100, 3, 2);
  restore_into(two, four);

  EXPECT_EQ(two.batches_left(), 7);
  EXPECT_EQ(next_batch(two, {0, 2}).inputs, (Positions{5, 30, 6, 31, 7, 32}));
}

TEST(ScoringBatches, ScoreNothingFromAColdStateButTheTextsStart) {
  ScoringBatches batches(positions(3000), 3);
  const HostBatch batch = next_batch(batches, {0, 3});
  for (std::int64_t t = 0; t < batches.steps(); ++t) {
    EXPECT_EQ(batch.targets[3 * t], t + 1);
    EXPECT_EQ(batch.inputs[3 * t + 1], batch.inputs[1] + t);
    EXPECT_EQ(batch.targets[3 * t + 1] >= 0, t >= 128) << t;
  }
}

TEST(ScoringBatches, MakeEachPredictionOnce) {
  for (const std::int64_t size : {2, 3, 257, 258, 1000}) {
    for (const std::int64_t streams : {1, 3, 7}) {
      ScoringBatches batches(positions(size), streams);
      std::vector<int> times(size);
      while (batches.batches_left() > 0) {
        const HostBatch batch = next_batch(batches, {0, streams});
        for (std::size_t i = 0; i < batch.targets.size(); ++i) {
          if (batch.targets[i] < 0) continue;
          ASSERT_EQ(batch.targets[i], batch.inputs[i] + 1);
          ++times[batch.targets[i]];
        }
      }
      EXPECT_EQ(std::count(times.begin() + 1, times.end(), 1), size - 1) << size << " " << streams;
    }
  }
}

TEST(TextData, ASecondTextKeepsTheFirstOnesIdsOrIsRefused) {
  const testing::TempDir folder;
  const auto data_of = [&](const char* contents, const text::Vocabulary* vocabulary) {
    testing::write_file(folder / "text", contents);
    return TextData(folder / "text", {.train_frac = 1, .valid_frac = 0, .vocabulary = vocabulary});
  };
  const text::Vocabulary first = data_of("cab", nullptr).vocabulary();

  const auto batches = data_of("cbc", &first).training_batches(2, 1);
  EXPECT_THAT(next_batch(*batches, {0, 1}).inputs, ::testing::ElementsAre(2, 1));
  EXPECT_THROW(data_of("cbd", &first), InputError);
}

}  // namespace
}  // namespace cairnn::data
