#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>

#include "cairnn/core/cell.h"
#include "cairnn/cpu/device.h"
#include "data/text_batches.h"
#include "model/char_model.h"
#include "support/files.h"
#include "support/sequence_task.h"

namespace {
std::atomic<std::int64_t> heap_allocations{0};
std::atomic<std::size_t> heap_bytes{0};

void count_allocation(std::size_t bytes) {
  ++heap_allocations;
  heap_bytes += bytes;
}
}  // namespace

// Counting at the C library's door also sees aligned memory and other libraries' allocations.
// Sanitizers keep that door for themselves, and offer a hook.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
extern "C" {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
void __sanitizer_malloc_hook(const volatile void*, std::size_t size) { count_allocation(size); }
#else
void* __libc_malloc(std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept {
  count_allocation(size);
  return __libc_malloc(size);
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  count_allocation(size);
  return __libc_memalign(alignment, size);
}
int posix_memalign(void** memory, std::size_t alignment, std::size_t size) noexcept {
  *memory = aligned_alloc(alignment, size);
  return *memory == nullptr ? ENOMEM : 0;
}
#endif
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

namespace cairnn::testing {
namespace {

struct AllocationCounter : Observer {
  void on_step(const StepEvent& event) override { after_step.at(event.step) = heap_allocations; }

  std::array<std::int64_t, 9> after_step{heap_allocations};
};

TEST(WarmStep, AllocatesNothing) {
  Runtime runtime{.device = make_cpu_device({.threads = 2})};
  const std::vector<std::int32_t> ids(10'000, 3);
  for (const CellDescription& row : kCells) {
    const Cell cell = row.cell;
    const bool is_default = cell == Cell::lstm;
    const lm::CharModel model({cell, 65, is_default ? 0 : 16, 128, 2},
                              is_default ? lm::Dropouts{} : lm::Dropouts{0.1, 0.1, 0.1});
    data::TrainingBatches batches(data::ids_of(ids), 65, 10, 20);
    const TempDir folder;
    AllocationCounter counter;
    Trainer(runtime, model, batches, nullptr,
            {.max_steps = 8,
             .checkpoints = {folder.path()},
             .host = {.print_to_stderr = false, .observers = {&counter}}})
        .run();
    const std::array<std::int64_t, 9>& after_step = counter.after_step;

    ASSERT_GT(after_step[1], after_step[0]) << "the counter is not connected";
    EXPECT_EQ(after_step[8] - after_step[2], 0) << describe(cell).name;
  }
}

TEST(WarmStep, AllocatesNothingWhileTheLengthsChange) {
  Runtime runtime{.device = make_cpu_device({.threads = 2})};
  const SequenceTask model;
  const auto batches =
      example_batches(sequence_examples(40), {.batch_size = 3, .group_by_length = "frames"});
  AllocationCounter counter;
  Trainer(runtime, model, *batches, nullptr,
          {.max_steps = 8, .host = {.print_to_stderr = false, .observers = {&counter}}})
      .run();
  ASSERT_GT(counter.after_step[1], counter.after_step[0]) << "the counter is not connected";
  EXPECT_EQ(counter.after_step[8] - counter.after_step[2], 0);
}

TEST(LargeVocabulary, TrainingAndValidationTogetherAllocateLessThanHalfOfABatchsLogits) {
  constexpr std::int64_t kSymbols = 4096, kSteps = 64, kStreams = 64;
  constexpr std::size_t kLogitBytes = kSymbols * kSteps * kStreams * sizeof(float);
  Runtime runtime{.device = make_cpu_device({.threads = 2})};
  const std::vector<std::int32_t> ids(kSteps * kStreams, 3);
  const lm::CharModel model({Cell::rnn, kSymbols, 4, 4, 1});
  data::TrainingBatches training(data::ids_of(ids), kSymbols, kSteps, kStreams);
  data::TrainingBatches validation(data::ids_of(ids), kSymbols, kSteps, kStreams);
  const std::size_t before = heap_bytes;
  const TrainResult result =
      Trainer(runtime, model, training, &validation, {.host = {.print_to_stderr = false}}).run();
  ASSERT_TRUE(result.step == 1 && result.best_score);
  ASSERT_GT(heap_bytes - before, kSymbols * 8 * sizeof(float)) << "the counter is not connected";
  EXPECT_LT(heap_bytes - before, kLogitBytes / 2);
}

}  // namespace
}  // namespace cairnn::testing
