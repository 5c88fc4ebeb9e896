#include "cairnn/nn/dataset.h"

#include <gmock/gmock.h>

#include <numeric>

#include "cairnn/cpu/device.h"
#include "session/batch_inputs.h"
#include "support/refusal.h"
#include "support/sequence_task.h"
#include "train/state/host_state.h"

namespace cairnn::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Integers = std::vector<std::int32_t>;

/// The first step of an i32 field, for each present stream of the next batch.
Integers next_batch(FieldSource& source, const std::string& name, StreamRange mine) {
  std::map<std::string, Integers> values;
  std::vector<Tensor> host;
  for (const Field& field : source.fields()) {
    const Shape shape = shape_of(field, mine.count);
    host.push_back({(values[field.name] = Integers(shape.elements())).data(), field.dtype, shape});
  }
  values.at(name).resize(source.fill(mine, host));
  return values.at(name);
}

Integers rest_of_epoch(FieldSource& source, const std::string& name) {
  Integers all;
  while (source.batches_left() > 0) {
    for (const std::int32_t value : next_batch(source, name, {0, source.streams()}))
      all.push_back(value);
  }
  return all;
}

/// Example i has the number i, and i mod 7 steps.
Dataset numbered_examples(int count) {
  Integers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<Integers> sequences;
  for (const std::int32_t i : numbers) sequences.emplace_back(i % 7, i);
  return Dataset().add("number", numbers).add_sequences("steps", sequences);
}

TEST(ExampleBatches, GiveEachExampleOnceAnEpochInANewOrder) {
  for (const char* grouping : {"", "steps"}) {
    const auto source =
        example_batches(numbered_examples(103), {.batch_size = 10, .group_by_length = grouping});
    source->start_epoch();
    EXPECT_EQ(source->batches_left(), 11);
    Integers first = rest_of_epoch(*source, "number"), all(103);
    source->start_epoch();
    EXPECT_NE(rest_of_epoch(*source, "number"), first);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_THAT(first, ::testing::UnorderedElementsAreArray(all));
  }
}

TEST(ExampleBatches, GroupLikeLengthsButNotInTheirOrder) {
  const auto source =
      example_batches(numbered_examples(140), {.batch_size = 10, .group_by_length = "steps"});
  source->start_epoch();
  Integers firsts;
  while (source->batches_left() > 0) {
    const Integers lengths = next_batch(*source, "steps_lengths", {0, 10});
    EXPECT_THAT(lengths, ::testing::Each(lengths[0]));
    firsts.push_back(lengths[0]);
  }
  EXPECT_FALSE(std::ranges::is_sorted(firsts));
}

TEST(ExampleBatches, GiveReplicasTheirPartsOfAShortBatch) {
  const Dataset examples = numbered_examples(7);
  for (const auto& [mine, expected] :
       {std::pair{StreamRange{0, 2}, Integers{5, 6}}, {{1, 2}, {6}}, {{3, 2}, {}}}) {
    const auto source = example_batches(examples, {.batch_size = 5, .shuffle = false});
    source->start_epoch();
    EXPECT_EQ(std::ssize(next_batch(*source, "number", mine)), mine.count);
    EXPECT_EQ(next_batch(*source, "number", mine), expected);
    EXPECT_EQ(source->batches_left(), 0);
  }
}

TEST(ExampleBatches, ResumeWithTheNextExampleEvenAtAnotherBatchSize) {
  const auto source =
      example_batches(numbered_examples(50), {.batch_size = 4, .group_by_length = "steps"});
  source->start_epoch();
  source->start_epoch();
  next_batch(*source, "number", {0, 4});
  const std::string place = train::pack_host_state(*source);
  const auto resumed =
      example_batches(numbered_examples(50), {.batch_size = 7, .group_by_length = "steps"});
  train::unpack_host_state(*resumed, place);
  EXPECT_EQ(rest_of_epoch(*resumed, "number"), rest_of_epoch(*source, "number"));

  EXPECT_THAT(input_refusal(
                  [&] { train::unpack_host_state(*example_batches(numbered_examples(3)), place); }),
              HasSubstr("other data"));
  const auto other = example_batches(numbered_examples(3), {.accept_other_data = true});
  train::unpack_host_state(*other, place);
  EXPECT_EQ(other->batches_left(), 0);
}

TEST(ExampleBatches, AreGroupedForTheNewBatchSizeFromTheEpochAfterAResume) {
  const auto in_batches_of = [](std::int64_t size) {
    return example_batches(numbered_examples(300),
                           {.batch_size = size, .shuffle = false, .group_by_length = "steps"});
  };
  const auto resumed = in_batches_of(2), fresh = in_batches_of(2);
  train::unpack_host_state(*resumed, train::pack_host_state(*in_batches_of(1)));
  resumed->start_epoch();
  EXPECT_EQ(rest_of_epoch(*resumed, "number"), rest_of_epoch(*fresh, "number"));
}

TEST(WindowBatches, GiveEveryPlaceWhereAllWindowsFit) {
  const Dataset series =
      Dataset()
          .add_sequences("x", std::vector<Integers>{{0, 1, 2, 3, 4, 5, 6}, {10, 11}, {20, 21, 22}})
          .add("site", Integers{7, 8, 9});
  const auto source = window_batches(series, {{"past", "x", 0, 2}, {"next", "x", 2, 1}},
                                     {.batch_size = 3, .shuffle = false}, /*stride=*/2);
  for (const auto& [name, expected] : {std::pair{"past", Integers{0, 2, 4, 20}},
                                       {"next", {2, 4, 6, 22}},
                                       {"site", {7, 7, 7, 9}}}) {
    source->start_epoch();
    EXPECT_EQ(rest_of_epoch(*source, name), expected);
  }
  EXPECT_THAT(input_refusal([&] {
                window_batches(series, {{"past", "x", 0, 8}});
              }),
              HasSubstr("long enough"));
}

TEST(Dataset, SharesLengthsOnlyAmongColumnsThatAgree) {
  Dataset examples = sequence_examples(3);
  examples.add_sequences("other", std::vector<Integers>{{1, 2}, {3}, {}})
      .add_sequences("even", std::vector<Integers>{{1}, {2}, {3}});
  std::vector<std::string> lengths;
  for (const Field& field : example_batches(examples)->fields()) {
    if (field.steps > 0) lengths.push_back(field.lengths);
  }
  EXPECT_THAT(lengths, ElementsAre("frames_lengths", "frames_lengths", "frames_lengths",
                                   "other_lengths", ""));
}

TEST(Dataset, NamesTheColumnThatIsWrong) {
  Dataset examples = numbered_examples(3);
  EXPECT_THAT(input_refusal([&] {
                examples.add("y", Integers{1, 2});
              }),
              HasSubstr("'y' has 2 examples, but 'number' has 3"));
  EXPECT_THAT(input_refusal([&] {
                examples.add("number", Integers{1, 2, 3});
              }),
              HasSubstr("already"));
  EXPECT_THAT(input_refusal([&] {
                examples.add_sequences("y", std::vector<Integers>{{1, 2}, {1}, {}}, 2);
              }),
              HasSubstr("1 values in example 1"));
  EXPECT_THAT(input_refusal([&] { examples.floats("number", 0); }), HasSubstr("holds integers"));
  EXPECT_THAT(input_refusal([&] { examples.integers("number", 3); }), HasSubstr("no number 3"));
  EXPECT_THAT(input_refusal([&] { example_batches(examples, {.group_by_length = "y"}); }),
              HasSubstr("has number, steps"));
  EXPECT_THAT(input_refusal([&] { example_batches(Dataset()); }), HasSubstr("no example"));
}

TEST(BatchIds, AreCheckedOnlyWhereATableReadsThem) {
  const auto device = make_cpu_device({.threads = 1});
  const Embedding small(3, 2);
  const Session session(*device, small);
  const Dataset pairs = Dataset().add("pair", Integers{2, 50, 0, 60}, 2);
  const auto look_up = [&](int column) {
    session.predict(pairs, [&](Tape& tape, const Batch& batch) {
      return Outputs{{"y", small(tape, tape.slice(batch["pair"], 1, column, column + 1))}};
    });
  };
  EXPECT_NO_THROW(look_up(0));
  EXPECT_EQ(input_refusal([&] { look_up(1); }),
            "'pair' has the id 50, but the model knows only 0 to 2");
}

}  // namespace
}  // namespace cairnn::testing
